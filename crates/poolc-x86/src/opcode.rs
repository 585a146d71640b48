//! The vector instructions in use, each for every register width and both encodings.

use crate::Isa;
use crate::mir::View;
use iced_x86::Code;

/// The narrowest VEX and EVEX forms of an instruction. iced numbers the wider forms right after them.
#[derive(Clone, Copy)]
pub struct Opcode {
    vex: Code,
    evex: Code,
    narrowest: View,
}

impl Opcode {
    /// The form whose widest operand is `view`. AVX-512 code is all EVEX, so that any of its registers will do.
    pub fn code(self, isa: Isa, view: View) -> Code {
        let first = if isa >= Isa::Avx512 { self.evex } else { self.vex };
        let code = Code::try_from(first as usize + view as usize - self.narrowest as usize).expect("a wider form");
        debug_assert!(first != Code::INVALID && code.mnemonic() == first.mnemonic(), "{first:?} as {view:?}");
        code
    }
}

macro_rules! opcodes {
    ($($name:ident = $vex:ident, $evex:ident $(from $view:ident)?;)*) => {$(
        pub const $name: Opcode =
            Opcode { vex: Code::$vex, evex: Code::$evex, narrowest: [$(View::$view,)? View::Xmm][0] };
    )*};
}

opcodes! {
    // Moves.
    LOADUPS = VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128;
    STOREUPS = VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm;
    STORENTPS = VEX_Vmovntps_m128_xmm, EVEX_Vmovntps_m128_xmm;
    LOADDQU8 = INVALID, EVEX_Vmovdqu8_xmm_k1z_xmmm128;
    STOREDQU8 = INVALID, EVEX_Vmovdqu8_xmmm128_k1z_xmm;
    MASKLOADPS = VEX_Vmaskmovps_xmm_xmm_m128, INVALID;
    LOADD = VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32;
    STORED = VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm;
    LOADQ = VEX_Vmovq_xmm_rm64, EVEX_Vmovq_xmm_rm64;
    STOREQ = VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm;
    LOADHPS = VEX_Vmovhps_xmm_xmm_m64, EVEX_Vmovhps_xmm_xmm_m64;
    STOREHPS = VEX_Vmovhps_m64_xmm, EVEX_Vmovhps_m64_xmm;
    PINSRB = VEX_Vpinsrb_xmm_xmm_r32m8_imm8, EVEX_Vpinsrb_xmm_xmm_r32m8_imm8;
    PINSRW = VEX_Vpinsrw_xmm_xmm_r32m16_imm8, EVEX_Vpinsrw_xmm_xmm_r32m16_imm8;
    INSERTPS = VEX_Vinsertps_xmm_xmm_xmmm32_imm8, EVEX_Vinsertps_xmm_xmm_xmmm32_imm8;
    PINSRQ = VEX_Vpinsrq_xmm_xmm_rm64_imm8, EVEX_Vpinsrq_xmm_xmm_rm64_imm8;
    PEXTRB = VEX_Vpextrb_r32m8_xmm_imm8, EVEX_Vpextrb_r32m8_xmm_imm8;
    PEXTRW = VEX_Vpextrw_r32m16_xmm_imm8, EVEX_Vpextrw_r32m16_xmm_imm8;
    EXTRACTPS = VEX_Vextractps_rm32_xmm_imm8, EVEX_Vextractps_rm32_xmm_imm8;
    PEXTRQ = VEX_Vpextrq_rm64_xmm_imm8, EVEX_Vpextrq_rm64_xmm_imm8;
    PBROADCASTB = VEX_Vpbroadcastb_xmm_xmmm8, EVEX_Vpbroadcastb_xmm_k1z_xmmm8;
    PBROADCASTW = VEX_Vpbroadcastw_xmm_xmmm16, EVEX_Vpbroadcastw_xmm_k1z_xmmm16;
    PBROADCASTD = VEX_Vpbroadcastd_xmm_xmmm32, EVEX_Vpbroadcastd_xmm_k1z_xmmm32;
    PBROADCASTQ = VEX_Vpbroadcastq_xmm_xmmm64, EVEX_Vpbroadcastq_xmm_k1z_xmmm64;
    BROADCAST128 = VEX_Vbroadcastf128_ymm_m128, EVEX_Vbroadcastf32x4_ymm_k1z_m128 from Ymm;
    BROADCAST256 = INVALID, EVEX_Vbroadcastf64x4_zmm_k1z_m256 from Zmm;
    INSERT128 = VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x4_ymm_k1z_ymm_xmmm128_imm8 from Ymm;
    INSERT256 = INVALID, EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8 from Zmm;
    EXTRACT128 = VEX_Vextractf128_xmmm128_ymm_imm8, EVEX_Vextractf32x4_xmmm128_k1z_ymm_imm8 from Ymm;
    EXTRACT256 = INVALID, EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8 from Zmm;
    // Float arithmetic.
    ADDPS = VEX_Vaddps_xmm_xmm_xmmm128, EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32;
    ADDPD = VEX_Vaddpd_xmm_xmm_xmmm128, EVEX_Vaddpd_xmm_k1z_xmm_xmmm128b64;
    SUBPS = VEX_Vsubps_xmm_xmm_xmmm128, EVEX_Vsubps_xmm_k1z_xmm_xmmm128b32;
    SUBPD = VEX_Vsubpd_xmm_xmm_xmmm128, EVEX_Vsubpd_xmm_k1z_xmm_xmmm128b64;
    MULPS = VEX_Vmulps_xmm_xmm_xmmm128, EVEX_Vmulps_xmm_k1z_xmm_xmmm128b32;
    MULPD = VEX_Vmulpd_xmm_xmm_xmmm128, EVEX_Vmulpd_xmm_k1z_xmm_xmmm128b64;
    DIVPS = VEX_Vdivps_xmm_xmm_xmmm128, EVEX_Vdivps_xmm_k1z_xmm_xmmm128b32;
    DIVPD = VEX_Vdivpd_xmm_xmm_xmmm128, EVEX_Vdivpd_xmm_k1z_xmm_xmmm128b64;
    MAXPS = VEX_Vmaxps_xmm_xmm_xmmm128, EVEX_Vmaxps_xmm_k1z_xmm_xmmm128b32;
    MAXPD = VEX_Vmaxpd_xmm_xmm_xmmm128, EVEX_Vmaxpd_xmm_k1z_xmm_xmmm128b64;
    MINPS = VEX_Vminps_xmm_xmm_xmmm128, EVEX_Vminps_xmm_k1z_xmm_xmmm128b32;
    MINPD = VEX_Vminpd_xmm_xmm_xmmm128, EVEX_Vminpd_xmm_k1z_xmm_xmmm128b64;
    SQRTPS = VEX_Vsqrtps_xmm_xmmm128, EVEX_Vsqrtps_xmm_k1z_xmmm128b32;
    SQRTPD = VEX_Vsqrtpd_xmm_xmmm128, EVEX_Vsqrtpd_xmm_k1z_xmmm128b64;
    CMPPS = VEX_Vcmpps_xmm_xmm_xmmm128_imm8, EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8;
    CMPPD = VEX_Vcmppd_xmm_xmm_xmmm128_imm8, EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8;
    ROUNDPS = VEX_Vroundps_xmm_xmmm128_imm8, EVEX_Vrndscaleps_xmm_k1z_xmmm128b32_imm8;
    ROUNDPD = VEX_Vroundpd_xmm_xmmm128_imm8, EVEX_Vrndscalepd_xmm_k1z_xmmm128b64_imm8;
    // Integer arithmetic.
    PADDB = VEX_Vpaddb_xmm_xmm_xmmm128, EVEX_Vpaddb_xmm_k1z_xmm_xmmm128;
    PADDW = VEX_Vpaddw_xmm_xmm_xmmm128, EVEX_Vpaddw_xmm_k1z_xmm_xmmm128;
    PADDD = VEX_Vpaddd_xmm_xmm_xmmm128, EVEX_Vpaddd_xmm_k1z_xmm_xmmm128b32;
    PADDQ = VEX_Vpaddq_xmm_xmm_xmmm128, EVEX_Vpaddq_xmm_k1z_xmm_xmmm128b64;
    PSUBB = VEX_Vpsubb_xmm_xmm_xmmm128, EVEX_Vpsubb_xmm_k1z_xmm_xmmm128;
    PSUBW = VEX_Vpsubw_xmm_xmm_xmmm128, EVEX_Vpsubw_xmm_k1z_xmm_xmmm128;
    PSUBD = VEX_Vpsubd_xmm_xmm_xmmm128, EVEX_Vpsubd_xmm_k1z_xmm_xmmm128b32;
    PSUBQ = VEX_Vpsubq_xmm_xmm_xmmm128, EVEX_Vpsubq_xmm_k1z_xmm_xmmm128b64;
    PMAXSB = VEX_Vpmaxsb_xmm_xmm_xmmm128, EVEX_Vpmaxsb_xmm_k1z_xmm_xmmm128;
    PMAXSW = VEX_Vpmaxsw_xmm_xmm_xmmm128, EVEX_Vpmaxsw_xmm_k1z_xmm_xmmm128;
    PMAXSD = VEX_Vpmaxsd_xmm_xmm_xmmm128, EVEX_Vpmaxsd_xmm_k1z_xmm_xmmm128b32;
    PMAXSQ = INVALID, EVEX_Vpmaxsq_xmm_k1z_xmm_xmmm128b64;
    PMINSB = VEX_Vpminsb_xmm_xmm_xmmm128, EVEX_Vpminsb_xmm_k1z_xmm_xmmm128;
    PMINSW = VEX_Vpminsw_xmm_xmm_xmmm128, EVEX_Vpminsw_xmm_k1z_xmm_xmmm128;
    PMINSD = VEX_Vpminsd_xmm_xmm_xmmm128, EVEX_Vpminsd_xmm_k1z_xmm_xmmm128b32;
    PMINSQ = INVALID, EVEX_Vpminsq_xmm_k1z_xmm_xmmm128b64;
    PCMPEQB = VEX_Vpcmpeqb_xmm_xmm_xmmm128, EVEX_Vpcmpeqb_kr_k1_xmm_xmmm128;
    PCMPEQW = VEX_Vpcmpeqw_xmm_xmm_xmmm128, EVEX_Vpcmpeqw_kr_k1_xmm_xmmm128;
    PCMPEQD = VEX_Vpcmpeqd_xmm_xmm_xmmm128, EVEX_Vpcmpeqd_kr_k1_xmm_xmmm128b32;
    PCMPEQQ = VEX_Vpcmpeqq_xmm_xmm_xmmm128, EVEX_Vpcmpeqq_kr_k1_xmm_xmmm128b64;
    PCMPGTB = VEX_Vpcmpgtb_xmm_xmm_xmmm128, EVEX_Vpcmpgtb_kr_k1_xmm_xmmm128;
    PCMPGTW = VEX_Vpcmpgtw_xmm_xmm_xmmm128, EVEX_Vpcmpgtw_kr_k1_xmm_xmmm128;
    PCMPGTD = VEX_Vpcmpgtd_xmm_xmm_xmmm128, EVEX_Vpcmpgtd_kr_k1_xmm_xmmm128b32;
    PCMPGTQ = VEX_Vpcmpgtq_xmm_xmm_xmmm128, EVEX_Vpcmpgtq_kr_k1_xmm_xmmm128b64;
    PMAXUB = VEX_Vpmaxub_xmm_xmm_xmmm128, EVEX_Vpmaxub_xmm_k1z_xmm_xmmm128;
    PMAXUW = VEX_Vpmaxuw_xmm_xmm_xmmm128, EVEX_Vpmaxuw_xmm_k1z_xmm_xmmm128;
    PMINUB = VEX_Vpminub_xmm_xmm_xmmm128, EVEX_Vpminub_xmm_k1z_xmm_xmmm128;
    PMINUW = VEX_Vpminuw_xmm_xmm_xmmm128, EVEX_Vpminuw_xmm_k1z_xmm_xmmm128;
    PMULHRSW = VEX_Vpmulhrsw_xmm_xmm_xmmm128, EVEX_Vpmulhrsw_xmm_k1z_xmm_xmmm128;
    PMULHUW = VEX_Vpmulhuw_xmm_xmm_xmmm128, EVEX_Vpmulhuw_xmm_k1z_xmm_xmmm128;
    PMULLW = VEX_Vpmullw_xmm_xmm_xmmm128, EVEX_Vpmullw_xmm_k1z_xmm_xmmm128;
    PMULLD = VEX_Vpmulld_xmm_xmm_xmmm128, EVEX_Vpmulld_xmm_k1z_xmm_xmmm128b32;
    PMULLQ = INVALID, EVEX_Vpmullq_xmm_k1z_xmm_xmmm128b64;
    PMULUDQ = VEX_Vpmuludq_xmm_xmm_xmmm128, EVEX_Vpmuludq_xmm_k1z_xmm_xmmm128b64;
    PSLLW = VEX_Vpsllw_xmm_xmm_imm8, EVEX_Vpsllw_xmm_k1z_xmmm128_imm8;
    PSLLD = VEX_Vpslld_xmm_xmm_imm8, EVEX_Vpslld_xmm_k1z_xmmm128b32_imm8;
    PSLLQ = VEX_Vpsllq_xmm_xmm_imm8, EVEX_Vpsllq_xmm_k1z_xmmm128b64_imm8;
    PSRLW = VEX_Vpsrlw_xmm_xmm_imm8, EVEX_Vpsrlw_xmm_k1z_xmmm128_imm8;
    PSRLD = VEX_Vpsrld_xmm_xmm_imm8, EVEX_Vpsrld_xmm_k1z_xmmm128b32_imm8;
    PSRLQ = VEX_Vpsrlq_xmm_xmm_imm8, EVEX_Vpsrlq_xmm_k1z_xmmm128b64_imm8;
    PSRAW = VEX_Vpsraw_xmm_xmm_imm8, EVEX_Vpsraw_xmm_k1z_xmmm128_imm8;
    PSRAD = VEX_Vpsrad_xmm_xmm_imm8, EVEX_Vpsrad_xmm_k1z_xmmm128b32_imm8;
    PSRAQ = INVALID, EVEX_Vpsraq_xmm_k1z_xmmm128b64_imm8;
    // Logic.
    ANDPS = VEX_Vandps_xmm_xmm_xmmm128, EVEX_Vandps_xmm_k1z_xmm_xmmm128b32;
    ANDNPS = VEX_Vandnps_xmm_xmm_xmmm128, EVEX_Vandnps_xmm_k1z_xmm_xmmm128b32;
    ORPS = VEX_Vorps_xmm_xmm_xmmm128, EVEX_Vorps_xmm_k1z_xmm_xmmm128b32;
    XORPS = VEX_Vxorps_xmm_xmm_xmmm128, EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32;
    PAND = VEX_Vpand_xmm_xmm_xmmm128, EVEX_Vpandd_xmm_k1z_xmm_xmmm128b32;
    PANDN = VEX_Vpandn_xmm_xmm_xmmm128, EVEX_Vpandnd_xmm_k1z_xmm_xmmm128b32;
    POR = VEX_Vpor_xmm_xmm_xmmm128, EVEX_Vpord_xmm_k1z_xmm_xmmm128b32;
    PXOR = VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32;
    // Conversions.
    PMOVSXBW = VEX_Vpmovsxbw_xmm_xmmm64, EVEX_Vpmovsxbw_xmm_k1z_xmmm64;
    PMOVSXBD = VEX_Vpmovsxbd_xmm_xmmm32, EVEX_Vpmovsxbd_xmm_k1z_xmmm32;
    PMOVSXBQ = VEX_Vpmovsxbq_xmm_xmmm16, EVEX_Vpmovsxbq_xmm_k1z_xmmm16;
    PMOVSXWD = VEX_Vpmovsxwd_xmm_xmmm64, EVEX_Vpmovsxwd_xmm_k1z_xmmm64;
    PMOVSXWQ = VEX_Vpmovsxwq_xmm_xmmm32, EVEX_Vpmovsxwq_xmm_k1z_xmmm32;
    PMOVSXDQ = VEX_Vpmovsxdq_xmm_xmmm64, EVEX_Vpmovsxdq_xmm_k1z_xmmm64;
    PMOVZXBW = VEX_Vpmovzxbw_xmm_xmmm64, EVEX_Vpmovzxbw_xmm_k1z_xmmm64;
    PMOVZXBD = VEX_Vpmovzxbd_xmm_xmmm32, EVEX_Vpmovzxbd_xmm_k1z_xmmm32;
    PMOVZXBQ = VEX_Vpmovzxbq_xmm_xmmm16, EVEX_Vpmovzxbq_xmm_k1z_xmmm16;
    PMOVZXWD = VEX_Vpmovzxwd_xmm_xmmm64, EVEX_Vpmovzxwd_xmm_k1z_xmmm64;
    PMOVZXWQ = VEX_Vpmovzxwq_xmm_xmmm32, EVEX_Vpmovzxwq_xmm_k1z_xmmm32;
    PMOVZXDQ = VEX_Vpmovzxdq_xmm_xmmm64, EVEX_Vpmovzxdq_xmm_k1z_xmmm64;
    PMOVWB = INVALID, EVEX_Vpmovwb_xmmm64_k1z_xmm;
    PMOVDB = INVALID, EVEX_Vpmovdb_xmmm32_k1z_xmm;
    PMOVQB = INVALID, EVEX_Vpmovqb_xmmm16_k1z_xmm;
    PMOVDW = INVALID, EVEX_Vpmovdw_xmmm64_k1z_xmm;
    PMOVQW = INVALID, EVEX_Vpmovqw_xmmm32_k1z_xmm;
    PMOVQD = INVALID, EVEX_Vpmovqd_xmmm64_k1z_xmm;
    CVTPH2PS = VEX_Vcvtph2ps_xmm_xmmm64, EVEX_Vcvtph2ps_xmm_k1z_xmmm64;
    CVTPS2PH = VEX_Vcvtps2ph_xmmm64_xmm_imm8, EVEX_Vcvtps2ph_xmmm64_k1z_xmm_imm8;
    CVTPS2PD = VEX_Vcvtps2pd_xmm_xmmm64, EVEX_Vcvtps2pd_xmm_k1z_xmmm64b32;
    CVTPD2PS = VEX_Vcvtpd2ps_xmm_xmmm128, EVEX_Vcvtpd2ps_xmm_k1z_xmmm128b64;
    CVTDQ2PS = VEX_Vcvtdq2ps_xmm_xmmm128, EVEX_Vcvtdq2ps_xmm_k1z_xmmm128b32;
    CVTPS2DQ = VEX_Vcvtps2dq_xmm_xmmm128, EVEX_Vcvtps2dq_xmm_k1z_xmmm128b32;
    CVTDQ2PD = VEX_Vcvtdq2pd_xmm_xmmm64, EVEX_Vcvtdq2pd_xmm_k1z_xmmm64b32;
    CVTPD2DQ = VEX_Vcvtpd2dq_xmm_xmmm128, EVEX_Vcvtpd2dq_xmm_k1z_xmmm128b64;
    CVTSI2SS = VEX_Vcvtsi2ss_xmm_xmm_rm64, EVEX_Vcvtsi2ss_xmm_xmm_rm64_er;
    CVTSI2SD = VEX_Vcvtsi2sd_xmm_xmm_rm64, EVEX_Vcvtsi2sd_xmm_xmm_rm64_er;
    PMOVM2B = INVALID, EVEX_Vpmovm2b_xmm_kr;
    PMOVB2M = INVALID, EVEX_Vpmovb2m_kr_xmm;
    PMOVM2W = INVALID, EVEX_Vpmovm2w_xmm_kr;
    PMOVW2M = INVALID, EVEX_Vpmovw2m_kr_xmm;
    PMOVM2D = INVALID, EVEX_Vpmovm2d_xmm_kr;
    PMOVD2M = INVALID, EVEX_Vpmovd2m_kr_xmm;
    PMOVM2Q = INVALID, EVEX_Vpmovm2q_xmm_kr;
    PMOVQ2M = INVALID, EVEX_Vpmovq2m_kr_xmm;
    // Blends.
    BLENDPS = VEX_Vblendps_xmm_xmm_xmmm128_imm8, INVALID;
    PBLENDD = VEX_Vpblendd_xmm_xmm_xmmm128_imm8, INVALID;
    PBLENDW = VEX_Vpblendw_xmm_xmm_xmmm128_imm8, INVALID;
    BLENDVPS = VEX_Vblendvps_xmm_xmm_xmmm128_xmm, INVALID;
    BLENDVPD = VEX_Vblendvpd_xmm_xmm_xmmm128_xmm, INVALID;
    PBLENDVB = VEX_Vpblendvb_xmm_xmm_xmmm128_xmm, INVALID;
    PBLENDMB = INVALID, EVEX_Vpblendmb_xmm_k1z_xmm_xmmm128;
    PBLENDMW = INVALID, EVEX_Vpblendmw_xmm_k1z_xmm_xmmm128;
    PBLENDMD = INVALID, EVEX_Vpblendmd_xmm_k1z_xmm_xmmm128b32;
    PBLENDMQ = INVALID, EVEX_Vpblendmq_xmm_k1z_xmm_xmmm128b64;
    // Shuffles.
    SHUFPS = VEX_Vshufps_xmm_xmm_xmmm128_imm8, EVEX_Vshufps_xmm_k1z_xmm_xmmm128b32_imm8;
    SHUFPD = VEX_Vshufpd_xmm_xmm_xmmm128_imm8, EVEX_Vshufpd_xmm_k1z_xmm_xmmm128b64_imm8;
    PSHUFD = VEX_Vpshufd_xmm_xmmm128_imm8, EVEX_Vpshufd_xmm_k1z_xmmm128b32_imm8;
    PSHUFB = VEX_Vpshufb_xmm_xmm_xmmm128, EVEX_Vpshufb_xmm_k1z_xmm_xmmm128;
    PALIGNR = VEX_Vpalignr_xmm_xmm_xmmm128_imm8, EVEX_Vpalignr_xmm_k1z_xmm_xmmm128_imm8;
    PSRLDQ = VEX_Vpsrldq_xmm_xmm_imm8, EVEX_Vpsrldq_xmm_xmmm128_imm8;
    UNPCKLPS = VEX_Vunpcklps_xmm_xmm_xmmm128, EVEX_Vunpcklps_xmm_k1z_xmm_xmmm128b32;
    UNPCKHPS = VEX_Vunpckhps_xmm_xmm_xmmm128, EVEX_Vunpckhps_xmm_k1z_xmm_xmmm128b32;
    PUNPCKLBW = VEX_Vpunpcklbw_xmm_xmm_xmmm128, EVEX_Vpunpcklbw_xmm_k1z_xmm_xmmm128;
    PUNPCKHBW = VEX_Vpunpckhbw_xmm_xmm_xmmm128, EVEX_Vpunpckhbw_xmm_k1z_xmm_xmmm128;
    PUNPCKLWD = VEX_Vpunpcklwd_xmm_xmm_xmmm128, EVEX_Vpunpcklwd_xmm_k1z_xmm_xmmm128;
    PUNPCKHWD = VEX_Vpunpckhwd_xmm_xmm_xmmm128, EVEX_Vpunpckhwd_xmm_k1z_xmm_xmmm128;
    PUNPCKLDQ = VEX_Vpunpckldq_xmm_xmm_xmmm128, EVEX_Vpunpckldq_xmm_k1z_xmm_xmmm128b32;
    PUNPCKHDQ = VEX_Vpunpckhdq_xmm_xmm_xmmm128, EVEX_Vpunpckhdq_xmm_k1z_xmm_xmmm128b32;
    PERM2F128 = VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, INVALID from Ymm;
    PERMPD = VEX_Vpermpd_ymm_ymmm256_imm8, EVEX_Vpermpd_ymm_k1z_ymmm256b64_imm8 from Ymm;
    PERMPS = VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_ymm_k1z_ymm_ymmm256b32 from Ymm;
    PERMW = INVALID, EVEX_Vpermw_xmm_k1z_xmm_xmmm128;
    PERMB = INVALID, EVEX_Vpermb_xmm_k1z_xmm_xmmm128;
    PERMT2W = INVALID, EVEX_Vpermt2w_xmm_k1z_xmm_xmmm128;
    PERMT2B = INVALID, EVEX_Vpermt2b_xmm_k1z_xmm_xmmm128;
    PERMT2PS = INVALID, EVEX_Vpermt2ps_xmm_k1z_xmm_xmmm128b32;
}

/// For 1, 2, 4 and 8 bytes.
pub const BROADCASTS: [Opcode; 4] = [PBROADCASTB, PBROADCASTW, PBROADCASTD, PBROADCASTQ];
