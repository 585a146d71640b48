func @every_op(%x: in f32[64], %at: in i64[4], %y: out f32[64] gaps, %t: scratch f16[8], %n: out i32[16]) {
  pool.forward {"dtype":"f32","axes":[{"extent":8,"window":{"adapt":{"outputs":3}}}],"reduce":"sum","border":"ignore","skip_nan":false,"indices":null} %x(-1)[7], %y(2)
  loop.for i0 in 0..2 {
    window.reduce argmax [2, 2 at 2*i0] lanes 1..2 : f32, i32 {
      term %x(8, 1) taps [_, -1..4 scale 2 step 2 clip 0..8] {
        %0 = window.param 0 : f32
        %1 = window.position [8, 1] : i32
        window.yield %0, %1
      }
      extra %x(0, 0)[5]
      output %y(4, 1) {
        %0 = window.param 2 : f32
        %1 = window.count 1, 0..9 scale 7 divisor 3 : f32
        %2 = arith.div %0, %1 : f32
        window.yield %2
      }
      output %n(2, 1)[-2*i0]
    }
    window.reduce copy [9, 0] : f32 = -0.0 {
      term %x(1, 0) taps [-3..-2 reflect 5, _] {
        %0 = window.target [3, 1] : f32
        window.yield %0
      }
      output %y(1, 1)
    }
  }
  window.scatter [2, 2] %x(2, 1) to %y(32, 0) at %at(2, 1) step 2 extent 16 accumulate
  %0 = arith.const [nan, -inf, 1e-45, 0x7fc00001] : f32x4
  %1 = arith.const 0.099975586 : f16x8
  mem.store %t[0], %1
  mem.prefetch %x[60; 0, 16, 32]
  %2, %3 = loop.for i1 in -1..7 carry(%4 = %0, %5 = %0) {
    loop.define i2 = min(floordiv(3*i1 + 1, 2), 5) - 4*max(i1, 0)
    loop.define i3 = i2 - 9223372036854775807*floordiv(i1 + 1, 8)
    loop.when i1 in 0..6 {
      %6 = mem.load %x[8*i1; 0, _, 5, 22] : f32x8
      %7 = vec.shuffle %6, %6, [0, 8, _, 3, 7, 6, 13, 12] : f32x8
      %8 = vec.part %7, 1 : f32x4
      %9 = arith.above %8, %4 : i32x4
      %10 = arith.sar %9, 31 : i32x4
      %11 = arith.select %10, %8, %5 : f32x4
      %12 = arith.index i2 : f32x4
      %13 = arith.sqrt %12 : f32x4
      mem.store %y[i1; 0, 8], %13
    }
    loop.yield %5, %4
  }
  %14 = arith.const [-9223372036854775808, 7] : i64x2
}
