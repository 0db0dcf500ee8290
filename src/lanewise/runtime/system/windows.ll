; The functions of posix.ll, on Windows.

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i32 @SwitchToThread()
declare i32 @GetCurrentThreadId()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)

define internal i64 @now() nounwind {
  %slot = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %slot)
  %frequency = load i64, ptr %slot
  call i32 @QueryPerformanceCounter(ptr %slot)
  %ticks = load i64, ptr %slot
  ; The seconds go apart, since the ticks times a billion overflow within the hour.
  %seconds = udiv i64 %ticks, %frequency
  %rest = urem i64 %ticks, %frequency
  %scaled_rest = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled_rest, %frequency
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

define internal i64 @current_thread() nounwind {
  %narrow = call i32 @GetCurrentThreadId()
  %thread = zext i32 %narrow to i64
  ret i64 %thread
}

define internal void @give_way() nounwind {
  tail call i32 @SwitchToThread()
  ret void
}

define internal void @lock(ptr %mutex) nounwind {
  tail call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) nounwind {
  tail call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) nounwind {
  tail call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)  ; for ever
  ret void
}

define internal void @notify(ptr %condition) nounwind {
  tail call void @WakeConditionVariable(ptr %condition)
  ret void
}
