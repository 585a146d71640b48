   0  mov rcx, [rdi]
   3  kmovq k1, [0x80]
   c  vmovups zmm0{k1}{z}, [rcx+0x40]
  13  vmovups zmm1, [0xc0]
  1d  vmovups zmm2, [rcx]
  23  vpermt2ps zmm2, zmm1, zmm0
  29  vcmpeqps k2, zmm2, zmm2
  30  vmovups zmm1, [rcx]
  36  vmaxps zmm2{k2}, zmm2, zmm1
  3c  vcmpgt_oqps k2, zmm2, zmm0
  43  vpblendmd zmm0{k2}, zmm0, zmm1
  49  mov rcx, [rdi+8]
  4d  vmovups [rcx]{k1}, zmm0
  53  vzeroupper
  56  ret
