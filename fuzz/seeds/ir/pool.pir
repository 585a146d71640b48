func @pool(%x: in f32[60], %y: out f32[18], %indices: out i64[18]) {
  pool.forward {"dtype":"f32","axes":[{"extent":2,"window":null},{"extent":5,"window":{"slide":{"kernel":3,"stride":2,"dilation":1,"before":1,"after":1,"outputs":3}}},{"extent":6,"window":{"slide":{"kernel":3,"stride":2,"dilation":1,"before":1,"after":1,"outputs":3}}}],"reduce":{"extreme":{"largest":true,"abs":false,"empty":4286578688}},"border":"ignore","skip_nan":false,"indices":{"weights":[0,6,1],"empty_is_origin":false}} %x(30, 6, 1), %y(9, 3, 1), %indices(9, 3, 1)
}
