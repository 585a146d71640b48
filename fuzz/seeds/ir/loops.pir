func @pool(%x: in f32[20], %y: out f32[10]) {
  %0 = arith.const 0.0 : f32x4
  %1 = mem.load %x[0] : f32x4
  %2 = mem.load %x[4] : f32x4
  %3 = vec.shuffle %1, %2, [1, 3, 5, 7] : f32x4
  %4 = vec.shuffle %0, %3, [3, 4, 5, 6] : f32x4
  %5 = vec.shuffle %1, %2, [0, 2, 4, 6] : f32x4
  %6 = arith.add %4, %5 : f32x4
  %7 = arith.add %6, %3 : f32x4
  %8 = arith.const [0.5, 0.33333334, 0.33333334, 0.33333334] : f32x4
  %9 = arith.mul %7, %8 : f32x4
  mem.store %y[0], %9
  %10 = mem.load %x[8] : f32x4
  %11 = mem.load %x[12] : f32x4
  %12 = vec.shuffle %10, %11, [1, 3, 5, 7] : f32x4
  %13 = vec.shuffle %3, %12, [3, 4, 5, 6] : f32x4
  %14 = vec.shuffle %10, %11, [0, 2, 4, 6] : f32x4
  %15 = arith.add %13, %14 : f32x4
  %16 = arith.add %15, %12 : f32x4
  %17 = arith.const 0.33333334 : f32x4
  %18 = arith.mul %16, %17 : f32x4
  mem.store %y[4], %18
  %19 = mem.load %x[16] : f32x4
  %20 = vec.shuffle %19, %0, [1, 3, 5, 7] : f32x4
  %21 = vec.shuffle %12, %20, [3, 4, 5, 6] : f32x4
  %22 = vec.shuffle %19, %0, [0, 2, 4, 6] : f32x4
  %23 = arith.add %21, %22 : f32x4
  %24 = arith.add %23, %20 : f32x4
  %25 = vec.shuffle %16, %24, [2, 3, 4, 5] : f32x4
  %26 = arith.mul %25, %17 : f32x4
  mem.store %y[6], %26
}
