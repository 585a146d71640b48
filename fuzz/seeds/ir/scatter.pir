func @pool(%dy: in f32[6], %indices: in i64[6], %dx: out f32[24]) {
  window.reduce copy [4, 6] : f32 {
    output %dx(6, 1)
  }
  window.scatter [2, 3] %dy(3, 1) to %dx(0, 0) at %indices(3, 1) step 1 extent 24 accumulate
}
