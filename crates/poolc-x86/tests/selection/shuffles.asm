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
  36  vshufps ymm2, ymm1, ymm0, 8
  3b  vshufps ymm2, ymm1, ymm2, 0xd0
  40  vmovups [rsi+0xc0], ymm2
  48  vblendps ymm0, ymm0, ymm1, 0x7e
  4e  vmovups [rsi+0x80], ymm0
  56  vmovups ymm0, [0xc0]
  5e  vandps ymm0, ymm0, ymm1
  62  vmovups [rsi+0xa0], xmm0
  6a  vextractf128 xmm0, ymm0, 1
  70  vmovq [rsi+0xb0], xmm0
  79  vextractps [rsi+0xb8], xmm0, 2
  83  vzeroupper
  86  ret
