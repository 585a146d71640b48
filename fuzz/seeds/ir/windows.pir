func @pool(%x: in f32[30], %y: out f32[4], %t2: scratch f32[42]) {
  window.reduce copy [6, 7] : f32 {
    term %x(6, 1) taps [-1..0 reflect 5, -1..0 reflect 6]
    output %t2(7, 1)
  }
  window.reduce sum [2, 2] : f32, f32 {
    term %t2(7, 1) taps [0..3 scale 3 clip 0..6, 0..3 scale 3 clip 0..7] {
      %0 = window.param 0 : f32
      %1 = arith.const 1.0 : f32
      %2 = arith.unordered %0, %0 : i32
      %3 = arith.const 0.0 : f32
      %4 = arith.select %2, %3, %0 : f32
      %5 = arith.select %2, %3, %1 : f32
      window.yield %4, %5
    }
    output %y(2, 1) {
      %0 = window.param 0 : f32
      %1 = window.param 1 : f32
      %2 = arith.const 1.0 : f32
      %3 = arith.div %2, %1 : f32
      %4 = arith.mul %0, %3 : f32
      %5 = arith.const 0.0 : f32
      %6 = arith.eq %1, %5 : i32
      %7 = arith.const nan : f32
      %8 = arith.select %6, %7, %4 : f32
      window.yield %8
    }
  }
}
