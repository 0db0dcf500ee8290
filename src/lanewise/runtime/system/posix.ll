; The clock, the locks and the waiting of the thread pool, on POSIX systems.

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i64 @pthread_self()
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

; In nanoseconds.
define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $MONOTONIC_CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %fraction_at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction_at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

; The number that Python's `threading` knows the thread by.
define internal i64 @current_thread() nounwind {
  %thread = tail call i64 @pthread_self()
  ret i64 %thread
}

define internal void @give_way() nounwind {
  tail call i32 @sched_yield()
  ret void
}

define internal void @lock(ptr %mutex) nounwind {
  tail call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) nounwind {
  tail call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) nounwind {
  tail call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @notify(ptr %condition) nounwind {
  tail call i32 @pthread_cond_signal(ptr %condition)
  ret void
}
