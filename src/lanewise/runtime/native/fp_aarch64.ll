; The floating-point state of AArch64: FPCR.

define internal i64 @get_fp_state() nounwind {
  %state = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %state
}

define internal void @set_fp_state(i64 %state) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %state)
  ret void
}
