; The floating-point state of x86-64: MXCSR.

define internal i64 @get_fp_state() nounwind {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %narrow = load i32, ptr %slot
  %state = zext i32 %narrow to i64
  ret i64 %state
}

define internal void @set_fp_state(i64 %state) nounwind {
  %slot = alloca i32
  %narrow = trunc i64 %state to i32
  store i32 %narrow, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
