   0  mov rcx, [rdi]
   3  kmovq k1, [0x80]
   c  vmovups zmm0{k1}{z}, [rcx+0x40]
  13  vmovups zmm1, [0x100]
  1d  vmovups zmm2, [rcx]
  23  vpermt2ps zmm2, zmm1, [rcx+0x30]
  2d  vcmpeqps k2, zmm2, zmm2
  34  vmovups zmm1, [rcx]
  3a  vmaxps zmm2{k2}, zmm2, zmm1
  40  vcmpgt_oqps k2, zmm2, zmm0
  47  vpblendmd zmm0{k2}, zmm0, zmm1
  4d  mov rcx, [rdi+8]
  51  vmovups [rcx]{k1}, zmm0
  57  vzeroupper
  5a  ret
