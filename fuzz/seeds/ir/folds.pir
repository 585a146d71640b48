func @folds(%x: in f32[480], %y: out f32[24], %at: out i32[24]) {
  window.reduce argmax [12, 2] : f32, i32 {
    term %x(40, 1) taps [-2..3 reflect 12, 0..20 scale 20 clip 0..40] {
      %0 = window.param 0 : f32
      %1 = window.position [40, 1] : i32
      window.yield %0, %1
    }
    output %y(2, 1)
    output %at(2, 1)
  }
}
