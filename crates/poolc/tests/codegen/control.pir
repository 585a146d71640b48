func @task_nest(%x: in f32[420], %y: out f32[420]) {
  loop.task a in 0..3 {
    loop.task b in 0..1 {
      loop.task c in 0..7 {
        loop.task d in 0..5 {
          %own = mem.load %x[140*a + 999*b + 20*c + 4*d] : f32x4
          %mirrored = mem.load %x[416 - 4*a - 12*c - 84*d] : f32x4
          %most = arith.max %own, %mirrored : f32x4
          mem.store %y[140*a + 20*c + 4*d], %most
        }
      }
    }
  }
}

func @no_tasks(%x: in u8[0], %y: out u8[0]) {
  loop.task a in 0..0 {
    %cell = mem.load %x[a] : u8x1
    mem.store %y[a], %cell
  }
}

func @swapped_carries(%x: in i32[64], %y: out i32[80]) {
  %one = arith.const [1, 2, 3, 4] : i32x4
  %two = arith.const 20 : i32x4
  loop.for i in 0..10 {
    %first, %second = loop.for j in max(i - 3, 0)..min(2*i - 4, 6) carry(%a = %one, %b = %two) {
      loop.define row = 8*j + 3
      loop.define next = row + i + 1
      loop.define folded = floordiv(next, 3)
      %p = mem.load %x[row - 1] : i32x4
      %q = mem.load %x[next] : i32x4
      %r = mem.load %x[folded + 2] : i32x4
      %s = mem.load %x[i] : i32x4
      %pq = arith.sub %p, %q : i32x4
      %rs = arith.xor %r, %s : i32x4
      %all = arith.mul %pq, %rs : i32x4
      %sum = arith.add %a, %all : i32x4
      loop.yield %b, %sum
    }
    mem.store %y[8*i], %first
    mem.store %y[8*i + 4], %second
  }
}

func @branches_and_scratch(%x: in i16[48], %t: scratch i16[3], %u: scratch i16[48], %y: out i16[48]) {
  %seven = arith.const 7 : i16x1
  mem.store %t[2], %seven
  loop.for i in -2..4 {
    %row = mem.load %x[8*i + 16] : i16x8
    mem.store %u[24 - 8*i], %row
    loop.when i in -1..2 {
      %cell = mem.load %t[2] : i16x1
      mem.store %u[27 - 8*i], %cell
    }
    %again = mem.load %u[24 - 8*i] : i16x8
    mem.store %y[8*i + 16], %again
  }
}

func @far_displacement(%x: in f64[4], %y: out f64[4]) {
  loop.for i in 1099511627776..1099511627778 {
    %pair = mem.load %x[2*i - 2199023255552] : f64x2
    mem.store %y[2199023255554 - 2*i], %pair
  }
}

func @scatters(%at: in i64[30], %x: in f32[30], %bytes: in u8[30], %y: out f32[24], %z: out u8[12]) {
  loop.task plane in 0..3 {
    %zeros = arith.const 0 : f32x4
    %one = arith.const 1 : f32x4
    %two = arith.add %one, %one : f32x4
    %marks = arith.const 9 : u8x4
    mem.store %y[8*plane], %zeros
    mem.store %y[8*plane + 4], %zeros
    loop.for i in 0..10 {
      window.scatter [] %x()[10*plane + i] to %y()[8*plane + 7] at %at()[10*plane + i] step -2 extent 4 accumulate
    }
    %sums = mem.load %y[8*plane] : f32x4
    %doubled = arith.mul %sums, %two : f32x4
    mem.store %y[8*plane], %doubled
    mem.store %z[4*plane], %marks
    loop.for i in 0..10 {
      loop.define cell = 10*plane + i
      window.scatter [] %bytes()[cell] to %z()[4*plane] at %at()[cell] step 1 extent 4
    }
  }
}

func @load_across_scatter(%at: in i64[1], %x: in f64[2], %y: out f64[6]) {
  %pair = mem.load %x[0] : f64x2
  mem.store %y[0], %pair
  mem.store %y[2], %pair
  window.scatter [] %x()[1] to %y()[0] at %at()[0] step 1 extent 4 accumulate
  mem.store %y[4], %pair
}
