; Runs a call on the threads of the caller's OpenMP team. These spin for milliseconds after each
; parallel region, and would otherwise take the cores from our own workers.
;
; The whole call is one parallel region, in which they are the workers of a second pool.

define internal void @set_invited(ptr %pool, i64 %threads) nounwind {
  %before = load atomic i64, ptr %pool->signal monotonic, align 8
  %low = and i64 %before, $LOW_BITS
  %number = sub i64 %before, %low
  %signal = or i64 %number, %threads
  store atomic i64 %signal, ptr %pool->signal seq_cst, align 8
  ret void
}

; What each thread of the team runs. The first is the caller.
define internal void @team_member(ptr %visit) nounwind {
entry:
  %program = load ptr, ptr %visit->program
  %pool = load ptr, ptr %program->team
  %team_number = load ptr, ptr %pool->team_number
  %narrow_index = call i32 %team_number()
  %index = zext i32 %narrow_index to i64
  %seated = load atomic i64, ptr %pool->threads_started acquire, align 8
  %is_caller = icmp eq i64 %index, 0
  br i1 %is_caller, label %lead, label %find_seat
lead:
  %call = load ptr, ptr %visit->call
  %outcome = call {i64, ptr} @run_steps(ptr %program, ptr %call)
  %status = extractvalue {i64, ptr} %outcome, 0
  %step = extractvalue {i64, ptr} %outcome, 1
  store i64 %status, ptr %visit->status
  store ptr %step, ptr %visit->step
  call void @set_invited(ptr %pool, i64 $DISMISSED)
  %seated_since = load atomic i64, ptr %pool->threads_started seq_cst, align 8
  call void @wake(ptr %pool, i64 1, i64 %seated_since)
  br label %done
find_seat:
  %has_seat = icmp ult i64 %index, %seated
  br i1 %has_seat, label %help, label %done
help:
  %seats = getelementptr i8, ptr %pool, i64 $SEATS_OFFSET
  %seat = getelementptr [$SEAT_SIZE x i8], ptr %seats, i64 %index
  %own_fp = call i64 @get_fp_state()
  call ptr @lanewise_worker(ptr %seat)
  call void @set_fp_state(i64 %own_fp)
  br label %done
done:
  ret void
}

; As run_steps. Our own workers serve if the program has no team, if another caller's team has the
; seats, or after a fork, which OpenMP's threads do not survive.
define internal {i64, ptr} @run_on_team(ptr %program, ptr %call) nounwind {
entry:
  %visit = alloca [$VISIT_SIZE x i8], align 8
  %pool = load ptr, ptr %program->team
  %threads = load i64, ptr %program->threads
  %has_team = icmp ne ptr %pool, null
  %is_parallel = icmp ugt i64 %threads, 1
  %wants_team = and i1 %has_team, %is_parallel
  br i1 %wants_team, label %count, label %without
count:
  %seated = load atomic i64, ptr %pool->threads_started acquire, align 8
  %has_seats = icmp uge i64 %seated, %threads
  br i1 %has_seats, label %take, label %without
take:
  %was_hosting = atomicrmw xchg ptr %pool->hosting, i64 1 acquire
  %was_free = icmp eq i64 %was_hosting, 0
  br i1 %was_free, label %host, label %without
host:
  store ptr %pool, ptr %call->pool
  store ptr %program, ptr %visit->program
  store ptr %call, ptr %visit->call
  call void @set_invited(ptr %pool, i64 0)
  %run_team = load ptr, ptr %pool->run_team
  call void %run_team(ptr @team_member, ptr %visit, i32 0, i32 0)
  store atomic i64 0, ptr %pool->hosting release, align 8
  %status = load i64, ptr %visit->status
  %step = load ptr, ptr %visit->step
  %with_status = insertvalue {i64, ptr} poison, i64 %status, 0
  %outcome = insertvalue {i64, ptr} %with_status, ptr %step, 1
  ret {i64, ptr} %outcome
without:
  %plain = call {i64, ptr} @run_steps(ptr %program, ptr %call)
  ret {i64, ptr} %plain
}
