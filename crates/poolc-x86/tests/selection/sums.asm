   0  push rbx
   1  mov rcx, [rdi]
   4  mov rsi, [rdi+8]
   8  vxorps ymm0, ymm0, ymm0
   c  vmovups ymm1, [0xc0]
  14  mov r8, 0
  1b  mov r9, 0x20
  22  mov r10, 0
  29  lea r11, [r10-1]
  2d  cmp r11, r8
  30  cmovl r11, r8
  34  lea rdi, [r10+2]
  38  cmp rdi, r9
  3b  cmovg rdi, r9
  3f  imul rbx, r11, 0x20
  46  lea rbx, [rcx+rbx]
  4a  vmovups ymm2, ymm0
  4e  cmp r11, rdi
  51  jge 0x76
  57  nop [rax+rax]
  60  vpmovzxbd ymm3, [rbx]
  65  vpaddd ymm2, ymm2, ymm3
  69  lea r11, [r11+1]
  6d  lea rbx, [rbx+0x20]
  71  cmp r11, rdi
  74  jl short 0x60
  76  vcvtdq2ps ymm2, ymm2
  7a  vmulps ymm2, ymm2, ymm1
  7e  vcvtps2ph xmm2, ymm2, 0
  84  vmovups [rsi], xmm2
  88  lea r10, [r10+1]
  8c  lea rsi, [rsi+0x10]
  90  cmp r10, 0x20
  97  jl short 0x29
  99  pop rbx
  9a  vzeroupper
  9d  ret
