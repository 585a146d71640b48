   0  mov rcx, [rdi]
   3  vbroadcastf128 ymm0, [rcx]
   8  vpshufb ymm0, ymm0, [0x80]
  11  vmovups ymm1, [0xa0]
  19  mov rcx, [rdi+8]
  1d  vmaskmovps ymm1, ymm1, [rcx]
  22  vaddps ymm0, ymm0, ymm1
  26  vpshufb ymm0, ymm0, [0xc0]
  2f  vpermpd ymm0, ymm0, 8
  35  mov rcx, [rdi+0x10]
  39  vmovups [rcx], xmm0
  3d  vzeroupper
  40  ret
