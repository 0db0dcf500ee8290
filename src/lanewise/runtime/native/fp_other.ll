; On any other CPU the floating-point state is left alone, and denormals are never flushed.

define internal i64 @get_fp_state() nounwind {
  ret i64 0
}

define internal void @set_fp_state(i64 %state) nounwind {
  ret void
}
