; The thread pool. records.py describes the data and the notation. The clock and the locks are in
; runtime/system, a file for each system.
;
; One caller at a time owns the pool and publishes a step as its job. Each thread works through its
; own range of tasks from the front, then steals from the backs of the others. The caller waits
; only for workers that have joined, so a worker that is asleep, descheduled or lost in a fork
; costs nothing. A caller that finds the pool owned works alone until it is free.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()

; Returns when `watched` may no longer hold `value`. Spins until `deadline`, then sleeps.
define internal void @await_change(ptr %seat, ptr %watched, i64 %value, i64 %deadline,
                                   i1 %yields) nounwind {
entry:
  br label %round
round:
  %yield_time = phi i64 [0, %entry], [%yield_time, %relax], [%next_yield_time, %yield]
  %time = call i64 @now()
  %tired = icmp sgt i64 %time, %deadline
  br i1 %tired, label %sleep, label %awake
awake:
  %due = icmp sgt i64 %time, %yield_time
  %gives_way = and i1 %due, %yields
  br i1 %gives_way, label %yield, label %spin
yield:
  call void @give_way()
  %yielded = call i64 @now()
  %next_yield_time = add i64 %yielded, $YIELD_EVERY_NS
  br label %round
spin:
  %spins = phi i64 [0, %awake], [%more_spins, %relax]
  %seen = load atomic i64, ptr %watched acquire, align 8
  %unchanged = icmp eq i64 %seen, %value
  br i1 %unchanged, label %relax, label %done
relax:
  $RELAX
  %more_spins = add i64 %spins, 1
  %keeps_on = icmp ult i64 %more_spins, 32
  br i1 %keeps_on, label %spin, label %round
sleep:
  call void @lock(ptr %seat->mutex)
  ; Either this thread sees the change, or the one that made it sees the flag.
  store atomic i64 1, ptr %seat->sleeping seq_cst, align 8
  %last_seen = load atomic i64, ptr %watched seq_cst, align 8
  %still_unchanged = icmp eq i64 %last_seen, %value
  br i1 %still_unchanged, label %wait, label %rise
wait:
  call void @sleep_on(ptr %seat->condition, ptr %seat->mutex)
  br label %rise
rise:
  store atomic i64 0, ptr %seat->sleeping monotonic, align 8
  call void @unlock(ptr %seat->mutex)
  br label %done
done:
  ret void
}

; Wakes those that sleep among the seats from `first` to before `stop`.
define internal void @wake(ptr %pool, i64 %first, i64 %stop) nounwind {
entry:
  %seats = getelementptr i8, ptr %pool, i64 $SEATS_OFFSET
  br label %test
test:
  %index = phi i64 [%first, %entry], [%next_index, %next]
  %more = icmp ult i64 %index, %stop
  br i1 %more, label %look, label %done
look:
  %seat = getelementptr [$SEAT_SIZE x i8], ptr %seats, i64 %index
  %flag = load atomic i64, ptr %seat->sleeping seq_cst, align 8
  %sleeps = icmp ne i64 %flag, 0
  br i1 %sleeps, label %signal, label %next
signal:
  call void @lock(ptr %seat->mutex)
  store atomic i64 0, ptr %seat->sleeping monotonic, align 8
  call void @unlock(ptr %seat->mutex)
  call void @notify(ptr %seat->condition)
  br label %next
next:
  %next_index = add i64 %index, 1
  br label %test
done:
  ret void
}

; Waking takes a system call, so the threads wake each other along a tree, four children each.
define internal void @wake_children(ptr %pool, i64 %index, i64 %threads) nounwind {
  %base = shl i64 %index, 2
  %first = add i64 %base, 1
  %after = add i64 %base, 5
  %stop = call i64 @llvm.umin.i64(i64 %after, i64 %threads)
  tail call void @wake(ptr %pool, i64 %first, i64 %stop)
  ret void
}

; Called by a caller after each task. Now and then it lets the main thread run Python's signal
; handlers, and gives the status that ends the call, or 0.
define internal i64 @poll(ptr %call) nounwind {
entry:
  %ticks = load i64, ptr %call->ticks
  %more_ticks = add i64 %ticks, 1
  store i64 %more_ticks, ptr %call->ticks
  %phase = and i64 %more_ticks, 3
  %looks = icmp eq i64 %phase, 0
  br i1 %looks, label %look, label %go_on
look:
  %time = call i64 @now()
  %next_poll = load i64, ptr %call->next_poll
  %due = icmp sgt i64 %time, %next_poll
  br i1 %due, label %schedule, label %go_on
schedule:
  %later = add i64 %time, $POLL_EVERY_NS
  store i64 %later, ptr %call->next_poll
  %pool = load ptr, ptr %call->pool
  %thread_state = load ptr, ptr %call->thread_state
  %this_thread = call i64 @current_thread()
  %main_thread = load i64, ptr %pool->main_thread
  %is_main = icmp eq i64 %this_thread, %main_thread
  %released_gil = icmp ne ptr %thread_state, null
  %has_waited = icmp ne i64 %next_poll, 0
  %can_check = and i1 %is_main, %released_gil
  %checks = and i1 %can_check, %has_waited
  br i1 %checks, label %check, label %go_on
check:
  %forks = load i64, ptr %pool->forks
  %caller_fp = load i64, ptr %call->caller_fp
  call void @set_fp_state(i64 %caller_fp)
  call void @PyEval_RestoreThread(ptr %thread_state)
  %error = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %fp = load i64, ptr %call->fp
  call void @set_fp_state(i64 %fp)
  ; A handler that forked left the child without the tasks that the workers held.
  %forks_after = load i64, ptr %pool->forks
  %forked = icmp ne i64 %forks, %forks_after
  %fork_status = select i1 %forked, i64 $FORKED, i64 0
  %raised = icmp ne i32 %error, 0
  %status = select i1 %raised, i64 $INTERRUPTED, i64 %fork_status
  ret i64 %status
go_on:
  ret i64 0
}

; Runs the job's tasks until none is left to claim. `call` is null in a worker.
define internal i64 @work(ptr %pool, i64 %index, i64 %threads, ptr %call) nounwind {
entry:
  %seats = getelementptr i8, ptr %pool, i64 $SEATS_OFFSET
  %kernel = load ptr, ptr %pool->kernel
  %words = load ptr, ptr %pool->words
  %buffers = load ptr, ptr %pool->buffers
  %all_scratch = load ptr, ptr %pool->scratch
  %scratch_stride = load i64, ptr %pool->scratch_stride
  %scratch_offset = mul i64 %scratch_stride, %index
  %scratch = getelementptr i8, ptr %all_scratch, i64 %scratch_offset
  br label %visit
visit:
  %victim = phi i64 [%index, %entry], [%next_victim, %exhausted]
  %seat = getelementptr [$SEAT_SIZE x i8], ptr %seats, i64 %victim
  %count = load i64, ptr %seat->count
  %start = load i64, ptr %seat->start
  br label %peek
peek:
  %taken = phi i64 [0, %visit], [%more_taken, %ran]
  %claimed = load atomic i64, ptr %seat->claimed monotonic, align 8
  %some_left = icmp slt i64 %claimed, %count
  br i1 %some_left, label %claim, label %exhausted
claim:
  %ticket = atomicrmw add ptr %seat->claimed, i64 1 monotonic
  %won = icmp slt i64 %ticket, %count
  br i1 %won, label %pick, label %exhausted
pick:
  %is_own = icmp eq i64 %victim, %index
  br i1 %is_own, label %run, label %steal
steal:
  %stolen = atomicrmw add ptr %seat->stolen, i64 1 monotonic
  %left = sub i64 %count, %stolen
  %from_back = sub i64 %left, 1
  br label %run
run:
  %position = phi i64 [%taken, %pick], [%from_back, %steal]
  %task = add i64 %start, %position
  %code = call i32 %kernel(ptr %words, ptr %buffers, i64 %task, ptr %scratch)
  %failure = zext i32 %code to i64
  %failed = icmp ne i32 %code, 0
  br i1 %failed, label %cancel, label %succeeded
succeeded:
  %is_caller = icmp ne ptr %call, null
  br i1 %is_caller, label %listen, label %ran
listen:
  %heard = call i64 @poll(ptr %call)
  %interrupted = icmp ne i64 %heard, 0
  br i1 %interrupted, label %cancel, label %ran
ran:
  %more_taken = add i64 %taken, 1
  %status = load atomic i64, ptr %pool->status monotonic, align 8
  %cancelled = icmp ne i64 %status, 0
  br i1 %cancelled, label %done, label %peek
exhausted:
  %following = add i64 %victim, 1
  %wraps = icmp eq i64 %following, %threads
  %next_victim = select i1 %wraps, i64 0, i64 %following
  %seen_all = icmp eq i64 %next_victim, %index
  br i1 %seen_all, label %done, label %visit
cancel:
  %reason = phi i64 [%failure, %run], [%heard, %listen]
  store atomic i64 %reason, ptr %pool->status monotonic, align 8
  ret i64 %reason
done:
  ret i64 0
}

; A worker thread's whole life, or the stay of one of OpenMP's.
define ptr @lanewise_worker(ptr %seat) nounwind {
entry:
  %pool = load ptr, ptr %seat->pool
  %index = load i64, ptr %seat->index
  br label %rest
rest:
  %rested_on = phi i64 [0, %entry], [%signal, %leave], [%signal, %wake_caller]
  %time = call i64 @now()
  %deadline = add i64 %time, $WORKER_SPIN_NS
  br label %look
look:
  %seen = phi i64 [%rested_on, %rest], [%signal, %wait]
  %signal = load atomic i64, ptr %pool->signal acquire, align 8
  %invited_threads = and i64 %signal, $LOW_BITS
  %is_new = icmp ne i64 %signal, %seen
  %is_wanted = icmp ult i64 %index, %invited_threads
  %is_invited = and i1 %is_new, %is_wanted
  br i1 %is_invited, label %join, label %idle
idle:
  %is_dismissed = icmp eq i64 %invited_threads, $DISMISSED
  br i1 %is_dismissed, label %done, label %wait
done:
  ret ptr null
wait:
  call void @await_change(ptr %seat, ptr %pool->signal, i64 %signal, i64 %deadline, i1 true)
  br label %look
join:
  call void @wake_children(ptr %pool, i64 %index, i64 %invited_threads)
  call void @llvm.prefetch.p0(ptr %seat->claimed, i32 1, i32 3, i32 1)
  %before = atomicrmw add ptr %pool->joined, i64 1 seq_cst
  ; The job may have closed since the signal, and a later one may have opened.
  %difference = xor i64 %before, %signal
  %takes_part = icmp ult i64 %difference, $CLOSED
  br i1 %takes_part, label %take_part, label %leave
take_part:
  %fp = load i64, ptr %pool->fp
  call void @set_fp_state(i64 %fp)
  call i64 @work(ptr %pool, i64 %index, i64 %invited_threads, ptr null)
  br label %leave
leave:
  %present = atomicrmw sub ptr %pool->joined, i64 1 seq_cst
  %remaining = sub i64 %present, 1
  %state = and i64 %remaining, $LOW_BITS
  %was_last = icmp eq i64 %state, $CLOSED
  br i1 %was_last, label %wake_caller, label %rest
wake_caller:
  call void @wake(ptr %pool, i64 0, i64 1)
  br label %rest
}

; Runs `tasks` tasks of a step, from `first` on, as the job of the pool, which the caller owns.
define internal i64 @share(ptr %call, ptr %step, i64 %first, i64 %tasks, i64 %threads) nounwind {
entry:
  %pool = load ptr, ptr %call->pool
  %seats = getelementptr i8, ptr %pool, i64 $SEATS_OFFSET
  %each = udiv i64 %tasks, %threads
  %odd = urem i64 %tasks, %threads
  br label %deal
deal:
  %index = phi i64 [0, %entry], [%next_index, %deal]
  %start = phi i64 [%first, %entry], [%next_start, %deal]
  %gets_more = icmp ult i64 %index, %odd
  %extra = zext i1 %gets_more to i64
  %count = add i64 %each, %extra
  %seat = getelementptr [$SEAT_SIZE x i8], ptr %seats, i64 %index
  store i64 0, ptr %seat->claimed
  store i64 0, ptr %seat->stolen
  store i64 %count, ptr %seat->count
  store i64 %start, ptr %seat->start
  %next_start = add i64 %start, %count
  %next_index = add i64 %index, 1
  %dealt = icmp eq i64 %next_index, %threads
  br i1 %dealt, label %publish, label %deal
publish:
  ; Adding CLOSED to a closed job carries into its number, and so opens the next.
  %before = atomicrmw add ptr %pool->joined, i64 $CLOSED seq_cst
  %almost = or i64 %before, $LOW_BITS
  %number = add i64 %almost, 1
  %signal = or i64 %number, %threads
  %kernel = load ptr, ptr %step->kernel
  %words = load ptr, ptr %step->words
  %scratch_stride = load i64, ptr %step->scratch_stride
  %buffers = load ptr, ptr %call->buffers
  %scratch = load ptr, ptr %call->scratch
  %fp = load i64, ptr %call->fp
  store ptr %kernel, ptr %pool->kernel
  store ptr %words, ptr %pool->words
  store i64 %scratch_stride, ptr %pool->scratch_stride
  store ptr %buffers, ptr %pool->buffers
  store ptr %scratch, ptr %pool->scratch
  store i64 %fp, ptr %pool->fp
  store i64 0, ptr %pool->status
  store atomic i64 %signal, ptr %pool->signal seq_cst, align 8
  call void @wake_children(ptr %pool, i64 0, i64 %threads)
  %own_status = call i64 @work(ptr %pool, i64 0, i64 %threads, ptr %call)
  atomicrmw or ptr %pool->joined, i64 $CLOSED seq_cst
  br label %gather
gather:
  %joined = load atomic i64, ptr %pool->joined acquire, align 8
  %state = and i64 %joined, $LOW_BITS
  %all_left = icmp eq i64 %state, $CLOSED
  br i1 %all_left, label %done, label %wait
wait:
  %time = call i64 @now()
  %deadline = add i64 %time, $CALLER_SPIN_NS
  call void @await_change(ptr %seats, ptr %pool->joined, i64 %joined, i64 %deadline, i1 false)
  br label %gather
done:
  %shared_status = load i64, ptr %pool->status
  store atomic i64 0, ptr %pool->owned release, align 8
  %has_own = icmp ne i64 %own_status, 0
  %status = select i1 %has_own, i64 %own_status, i64 %shared_status
  ret i64 %status
}

; Gives 0, or the status that ends the call.
define internal i64 @run_step(ptr %call, ptr %step) nounwind {
entry:
  %pool = load ptr, ptr %call->pool
  %tasks = load i64, ptr %step->tasks
  %wanted = load i64, ptr %step->threads
  %started = load atomic i64, ptr %pool->threads_started acquire, align 8
  %available = call i64 @llvm.umin.i64(i64 %wanted, i64 %started)
  br label %test
test:
  %task = phi i64 [0, %entry], [%next_task, %listen]
  %left = sub i64 %tasks, %task
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %choose, label %done
choose:
  %threads = call i64 @llvm.umin.i64(i64 %available, i64 %left)
  %wants_pool = icmp ugt i64 %threads, 1
  br i1 %wants_pool, label %peek, label %alone
peek:
  %owned = load atomic i64, ptr %pool->owned monotonic, align 8
  %seems_free = icmp eq i64 %owned, 0
  br i1 %seems_free, label %take, label %alone
take:
  %was_owned = atomicrmw xchg ptr %pool->owned, i64 1 acquire
  %was_free = icmp eq i64 %was_owned, 0
  br i1 %was_free, label %together, label %alone
together:
  %status = call i64 @share(ptr %call, ptr %step, i64 %task, i64 %left, i64 %threads)
  ret i64 %status
alone:
  %kernel = load ptr, ptr %step->kernel
  %words = load ptr, ptr %step->words
  %buffers = load ptr, ptr %call->buffers
  %scratch = load ptr, ptr %call->scratch
  %code = call i32 %kernel(ptr %words, ptr %buffers, i64 %task, ptr %scratch)
  %failure = zext i32 %code to i64
  %failed = icmp ne i32 %code, 0
  br i1 %failed, label %done, label %listen
listen:
  %heard = call i64 @poll(ptr %call)
  %next_task = add i64 %task, 1
  %interrupted = icmp ne i64 %heard, 0
  br i1 %interrupted, label %done, label %test
done:
  %outcome = phi i64 [0, %test], [%failure, %alone], [%heard, %listen]
  ret i64 %outcome
}
