   0  vmovups zmm0, [0xc0]
   a  mov rcx, [rdi]
   d  vmovups zmm1, [rcx+0x40]
  14  vmovups zmm2, [rcx]
  1a  vmovups zmm3, zmm2
  20  vpermt2ps zmm3, zmm0, zmm1
  26  vmovups zmm0, [0x100]
  30  vpermt2ps zmm2, zmm0, zmm1
  36  kmovq k1, [0x1c0]
  3f  vmaxps zmm3{k1}, zmm3, zmm2
  45  mov rcx, [rdi+8]
  49  vmovups [rcx], zmm3
  4f  vzeroupper
  52  ret
