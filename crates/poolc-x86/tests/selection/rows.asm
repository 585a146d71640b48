   0  mov rcx, [rdi]
   3  mov rsi, [rdi+8]
   7  mov r8, 0
   e  mov r9, 0
  15  mov r10, r8
  18  mov r11, rcx
  1b  mov rdi, rsi
  1e  xchg ax, ax
  20  vmovups xmm0, [r11]
  25  vinsertf128 ymm0, ymm0, [r11+0x20], 1
  2c  vmovups xmm1, [r11+0x10]
  32  vinsertf128 ymm1, ymm1, [r11+0x30], 1
  39  vshufps ymm2, ymm0, ymm1, 0x88
  3e  vshufps ymm0, ymm0, ymm1, 0xdd
  43  vmaxps ymm0, ymm2, ymm0
  47  vmaxps ymm0, ymm0, [r11+0x200]
  50  vmovups [rdi], ymm0
  54  lea r10, [r10+1]
  58  lea r11, [r11+0x40]
  5c  lea rdi, [rdi+0x20]
  60  cmp r10, 8
  67  jl short 0x20
  69  lea r9, [r9+1]
  6d  lea rcx, [rcx+0x400]
  74  lea rsi, [rsi+0x100]
  7b  cmp r9, 0x20
  82  jl short 0x15
  84  vzeroupper
  87  ret
