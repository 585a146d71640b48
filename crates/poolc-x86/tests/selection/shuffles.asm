   0  mov rcx, [rdi]
   3  vbroadcastf128 ymm0, [rcx+0x20]
   9  vmovups ymm1, [rcx]
   d  vpalignr ymm2, ymm0, ymm1, 4
  13  mov rsi, [rdi+8]
  17  vmovups [rsi], ymm2
  1b  vunpckhps ymm2, ymm0, ymm1
  1f  vmovups [rsi+0x20], ymm2
  24  vpermpd ymm2, ymm1, 0xd8
  2a  vmovups [rsi+0x40], xmm2
  2f  vextractf128 [rsi+0x60], ymm2, 1
  36  vblendps ymm0, ymm0, ymm1, 0x7e
  3c  vmovups [rsi+0x80], ymm0
  44  vmovups ymm0, [0x80]
  4c  vandps ymm0, ymm0, ymm1
  50  vmovups [rsi+0xa0], xmm0
  58  vextractf128 xmm0, ymm0, 1
  5e  vmovq [rsi+0xb0], xmm0
  67  vextractps [rsi+0xb8], xmm0, 2
  71  vzeroupper
  74  ret
