; The function that Python calls: it checks the arguments, allocates, and runs every step.
; Its `self` is a NativeProgram or a NativePlan, whose methods do what is rare.

@float_type = external global i8
@none = external global i8
@not_implemented = external global i8
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare void @PyErr_Clear()
declare ptr @PyLong_AsVoidPtr(ptr)

@make_ready = private constant [11 x i8] c"make_ready\00"
@fail = private constant [5 x i8] c"fail\00"
@one_integer = private constant [2 x i8] c"L\00"
@three_integers = private constant [4 x i8] c"LLL\00"

define internal i1 @array_matches(ptr %argument, ptr %array) nounwind {
entry:
  %narrow_ndim = load i32, ptr %array->ndim
  %ndim = zext i32 %narrow_ndim to i64
  %expected_ndim = load i64, ptr %argument->ndim
  %same_rank = icmp eq i64 %ndim, %expected_ndim
  %narrow_flags = load i32, ptr %array->flags
  %flags = zext i32 %narrow_flags to i64
  %required = load i64, ptr %argument->required_flags
  %present = and i64 %flags, %required
  %has_flags = icmp eq i64 %present, %required
  %plausible = and i1 %same_rank, %has_flags
  %shape = load ptr, ptr %array->shape
  %strides = load ptr, ptr %array->strides
  %expected_shape = load ptr, ptr %argument->shape
  %expected_strides = load ptr, ptr %argument->strides
  %bytes = load i64, ptr %argument->bytes
  %is_empty = icmp eq i64 %bytes, 0
  br i1 %plausible, label %test, label %no
test:
  %axis = phi i64 [0, %entry], [%next_axis, %compare]
  %more = icmp ult i64 %axis, %ndim
  br i1 %more, label %compare, label %same_layout
compare:
  %size_at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size_at
  %expected_size_at = getelementptr i64, ptr %expected_shape, i64 %axis
  %expected_size = load i64, ptr %expected_size_at
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride_at
  %expected_stride_at = getelementptr i64, ptr %expected_strides, i64 %axis
  %expected_stride = load i64, ptr %expected_stride_at
  %same_size = icmp eq i64 %size, %expected_size
  %same_stride = icmp eq i64 %stride, %expected_stride
  %is_single = icmp eq i64 %size, 1
  %never_stepped = or i1 %is_single, %is_empty
  %stride_fits = or i1 %same_stride, %never_stepped
  %axis_fits = and i1 %same_size, %stride_fits
  %next_axis = add i64 %axis, 1
  br i1 %axis_fits, label %test, label %no
same_layout:
  %dtype = load ptr, ptr %array->dtype
  %expected_dtype = load ptr, ptr %argument->object
  %same_dtype = icmp eq ptr %dtype, %expected_dtype
  br i1 %same_dtype, label %yes, label %ask_numpy
ask_numpy:
  %answer = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %expected_dtype)
  %equivalent = icmp ne i8 %answer, 0
  ret i1 %equivalent
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether `object` is as expected. Its address goes to `buffer`; a number is held in `number`.
define internal i1 @accept(ptr %argument, ptr %object, ptr %buffer, ptr %number) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %kind = load i64, ptr %argument->kind
  switch i64 %kind, label %expect_float [i64 $IS_ARRAY, label %expect_array
                                         i64 $IS_ADDRESS, label %take_address]
take_address:
  %address = call ptr @PyLong_AsVoidPtr(ptr %object)
  store ptr %address, ptr %buffer
  ret i1 true
expect_array:
  %is_array = icmp eq ptr %type, @ndarray_type
  br i1 %is_array, label %check_array, label %no
check_array:
  %array = getelementptr i8, ptr %object, i64 0
  %data = load ptr, ptr %array->data
  store ptr %data, ptr %buffer
  %matches = tail call i1 @array_matches(ptr %argument, ptr %array)
  ret i1 %matches
expect_float:
  %is_float = icmp eq ptr %type, @float_type
  br i1 %is_float, label %hold, label %no
hold:
  store ptr %number, ptr %buffer
  %value = load double, ptr %object->float_value
  %is_wide = icmp eq i64 %kind, $IS_F64
  br i1 %is_wide, label %hold_wide, label %hold_narrow
hold_wide:
  store double %value, ptr %number
  ret i1 true
hold_narrow:
  %narrow = fptrunc double %value to float
  store float %narrow, ptr %number
  ret i1 true
no:
  ret i1 false
}

; Among the `count` arguments that are given. The pairs are sorted by their first argument.
define internal i1 @overlaps(ptr %program, ptr %argument_buffers, i64 %count) nounwind {
entry:
  %pairs = load ptr, ptr %program->pairs
  %pairs_end = load ptr, ptr %program->pairs_end
  br label %test
test:
  %pair = phi ptr [%pairs, %entry], [%next_pair, %compare]
  %more = icmp ne ptr %pair, %pairs_end
  br i1 %more, label %select, label %apart
select:
  %first = load i64, ptr %pair->first
  %is_given = icmp ult i64 %first, %count
  br i1 %is_given, label %compare, label %apart
compare:
  %first_at = getelementptr i64, ptr %argument_buffers, i64 %first
  %first_address = load i64, ptr %first_at
  %second = load i64, ptr %pair->second
  %second_at = getelementptr i64, ptr %argument_buffers, i64 %second
  %second_address = load i64, ptr %second_at
  %distance = sub i64 %first_address, %second_address
  %above = load i64, ptr %pair->above
  %below = load i64, ptr %pair->below
  %allowed = load i64, ptr %pair->allowed
  %is_above = icmp sgt i64 %distance, %above
  %is_below = icmp slt i64 %distance, %below
  %is_forbidden = icmp ne i64 %distance, %allowed
  %meets = and i1 %is_above, %is_below
  %clashes = and i1 %meets, %is_forbidden
  %next_pair = getelementptr i8, ptr %pair, i64 $PAIR_SIZE
  br i1 %clashes, label %clash, label %test
clash:
  ret i1 true
apart:
  ret i1 false
}

; The output, or a tuple of any other number of them: those that are `given`, or else new ones.
define internal ptr @collect(ptr %program, ptr %objects, i1 %given, ptr %argument_buffers) nounwind {
entry:
  %inputs = load i64, ptr %program->inputs
  %outputs = load i64, ptr %program->outputs
  %arguments = load ptr, ptr %program->arguments
  %is_single = icmp eq i64 %outputs, 1
  br i1 %is_single, label %test, label %make_tuple
make_tuple:
  %new_tuple = call ptr @PyTuple_New(i64 %outputs)
  %no_tuple = icmp eq ptr %new_tuple, null
  br i1 %no_tuple, label %failed, label %test
test:
  %tuple = phi ptr [null, %entry], [%new_tuple, %make_tuple], [%tuple, %insert]
  %position = phi i64 [0, %entry], [0, %make_tuple], [%next_position, %insert]
  %index = add i64 %inputs, %position
  %more = icmp ult i64 %position, %outputs
  br i1 %more, label %obtain, label %done
obtain:
  br i1 %given, label %borrow, label %allocate
borrow:
  %object_at = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %object_at
  call void @Py_IncRef(ptr %object)
  br label %obtained
allocate:
  %argument = getelementptr [$ARGUMENT_SIZE x i8], ptr %arguments, i64 %index
  %array = call ptr @new_result(ptr %argument)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %drop_tuple, label %record
record:
  %data = load ptr, ptr %array->data
  %buffer = getelementptr ptr, ptr %argument_buffers, i64 %index
  store ptr %data, ptr %buffer
  br label %obtained
obtained:
  %output = phi ptr [%object, %borrow], [%array, %record]
  br i1 %is_single, label %done, label %insert
insert:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %position, ptr %output)
  %next_position = add i64 %position, 1
  br label %test
done:
  %result = phi ptr [%tuple, %test], [%output, %obtained]
  ret ptr %result
drop_tuple:
  call void @Py_DecRef(ptr %tuple)
  br label %failed
failed:
  ret ptr null
}

; The step that follows a jump.
define internal ptr @follow(ptr %program, ptr %call, ptr %step, ptr %next_step) nounwind {
entry:
  %words = load ptr, ptr %step->words
  %buffer_index = load i64, ptr %words
  %offset_at = getelementptr i64, ptr %words, i64 1
  %offset = load i64, ptr %offset_at
  %buffers = load ptr, ptr %call->buffers
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %buffer_index
  %buffer = load ptr, ptr %buffer_at
  %flag_at = getelementptr i8, ptr %buffer, i64 %offset
  %flag = load i8, ptr %flag_at
  %goal_at = getelementptr i64, ptr %words, i64 2
  %goal = load i64, ptr %goal_at
  %steps = load ptr, ptr %program->steps
  %goal_step = getelementptr [$STEP_SIZE x i8], ptr %steps, i64 %goal
  %is_taken = icmp eq i8 %flag, 0
  %following = select i1 %is_taken, ptr %goal_step, ptr %next_step
  ret ptr %following
}

; Sets the counter and the moving buffers for a loop's round, and gives the step that follows.
define internal ptr @start_round(ptr %program, ptr %call, ptr %step, ptr %next_step) nounwind {
entry:
  %round = load ptr, ptr %step->words
  %buffers = load ptr, ptr %call->buffers
  %counter_index = load i64, ptr %round->counter
  %counter_offset = load i64, ptr %round->counter_offset
  %counter_buffer_at = getelementptr ptr, ptr %buffers, i64 %counter_index
  %counter_buffer = load ptr, ptr %counter_buffer_at
  %counter = getelementptr i8, ptr %counter_buffer, i64 %counter_offset
  %kind = load i64, ptr %step->tasks
  %is_first = icmp eq i64 %kind, $FIRST_ROUND
  %before = load i64, ptr %counter
  %after = add i64 %before, 1
  %number = select i1 %is_first, i64 0, i64 %after
  %count = load i64, ptr %round->count
  %goes_on = icmp ult i64 %number, %count
  br i1 %goes_on, label %start, label %leave
start:
  store i64 %number, ptr %counter
  %advances = load i64, ptr %round->advances
  %first = getelementptr i8, ptr %round, i64 $ROUND_SIZE
  %end = getelementptr [$ADVANCE_SIZE x i8], ptr %first, i64 %advances
  br label %test
test:
  %advance = phi ptr [%first, %start], [%next_advance, %move]
  %more = icmp ne ptr %advance, %end
  br i1 %more, label %move, label %enter
move:
  %index_index = load i64, ptr %advance->index
  %index_offset = load i64, ptr %advance->index_offset
  %index_buffer_at = getelementptr ptr, ptr %buffers, i64 %index_index
  %index_buffer = load ptr, ptr %index_buffer_at
  %index_at = getelementptr i8, ptr %index_buffer, i64 %index_offset
  %index = load i64, ptr %index_at, align 1
  %stride = load i64, ptr %advance->stride
  %distance = mul i64 %index, %stride
  %origin_index = load i64, ptr %advance->origin
  %origin_offset = load i64, ptr %advance->origin_offset
  %origin_buffer_at = getelementptr ptr, ptr %buffers, i64 %origin_index
  %origin_buffer = load ptr, ptr %origin_buffer_at
  %offset = add i64 %origin_offset, %distance
  %address = getelementptr i8, ptr %origin_buffer, i64 %offset
  %moved_index = load i64, ptr %advance->moved
  %moved_at = getelementptr ptr, ptr %buffers, i64 %moved_index
  store ptr %address, ptr %moved_at
  %next_advance = getelementptr i8, ptr %advance, i64 $ADVANCE_SIZE
  br label %test
enter:
  %goal = load i64, ptr %round->goal
  %steps = load ptr, ptr %program->steps
  %goal_step = getelementptr [$STEP_SIZE x i8], ptr %steps, i64 %goal
  ret ptr %goal_step
leave:
  ret ptr %next_step
}

; As run_step, and adds the nanoseconds that it took to the step's entry of the timings.
define internal i64 @time_step(ptr %program, ptr %call, ptr %step) nounwind {
entry:
  %before = call i64 @now()
  %status = call i64 @run_step(ptr %call, ptr %step)
  %after = call i64 @now()
  %taken = sub i64 %after, %before
  %first = load i64, ptr %program->steps
  %address = ptrtoint ptr %step to i64
  %distance = sub i64 %address, %first
  %number = udiv i64 %distance, $STEP_SIZE
  %timings = load ptr, ptr %program->timings
  %timing = getelementptr i64, ptr %timings, i64 %number
  %earlier = load i64, ptr %timing
  %total = add i64 %earlier, %taken
  store i64 %total, ptr %timing
  ret i64 %status
}

; Gives the status, and the address of the step that it stopped at.
define internal {i64, ptr} @run_steps(ptr %program, ptr %call) nounwind {
entry:
  %steps = load ptr, ptr %program->steps
  %steps_end = load ptr, ptr %program->steps_end
  %timings = load ptr, ptr %program->timings
  %is_timed = icmp ne ptr %timings, null
  br label %test
test:
  %step = phi ptr [%steps, %entry], [%following, %ran]
  %more = icmp ne ptr %step, %steps_end
  br i1 %more, label %choose, label %done
choose:
  %next_step = getelementptr i8, ptr %step, i64 $STEP_SIZE
  %kernel = load ptr, ptr %step->kernel
  %is_jump = icmp eq ptr %kernel, null
  br i1 %is_jump, label %steer, label %work
steer:
  %kind = load i64, ptr %step->tasks
  %is_branch = icmp eq i64 %kind, $BRANCH
  br i1 %is_branch, label %jump, label %count
count:
  %round_goal = call ptr @start_round(ptr %program, ptr %call, ptr %step, ptr %next_step)
  br label %ran
jump:
  %goal = call ptr @follow(ptr %program, ptr %call, ptr %step, ptr %next_step)
  ; A loop whose body has no step must still hear Ctrl-C.
  %heard = call i64 @poll(ptr %call)
  br label %ran
work:
  br i1 %is_timed, label %time, label %run
time:
  %timed_status = call i64 @time_step(ptr %program, ptr %call, ptr %step)
  br label %ran
run:
  %run_status = call i64 @run_step(ptr %call, ptr %step)
  br label %ran
ran:
  %following = phi ptr [%goal, %jump], [%round_goal, %count], [%next_step, %time], [%next_step, %run]
  %step_status = phi i64 [%heard, %jump], [0, %count], [%timed_status, %time], [%run_status, %run]
  %succeeded = icmp eq i64 %step_status, 0
  br i1 %succeeded, label %test, label %done
done:
  %status = phi i64 [0, %test], [%step_status, %ran]
  %with_status = insertvalue {i64, ptr} poison, i64 %status, 0
  %outcome = insertvalue {i64, ptr} %with_status, ptr %step, 1
  ret {i64, ptr} %outcome
}

; Runs the steps without the GIL, and in the floating-point state that the program asks for.
define internal {i64, ptr} @run_program(ptr %program, ptr %buffers, ptr %scratch) nounwind {
entry:
  %call = alloca [$CALL_SIZE x i8], align 8
  %keeps_gil = load i64, ptr %program->keeps_gil
  %releases = icmp eq i64 %keeps_gil, 0
  br i1 %releases, label %release, label %describe
release:
  %saved_thread = call ptr @PyEval_SaveThread()
  br label %describe
describe:
  %thread_state = phi ptr [null, %entry], [%saved_thread, %release]
  %pool = load ptr, ptr %program->pool
  %caller_fp = call i64 @get_fp_state()
  %flush_bits = load i64, ptr %program->flush_bits
  %fp = or i64 %caller_fp, %flush_bits
  store ptr %pool, ptr %call->pool
  store ptr %buffers, ptr %call->buffers
  store ptr %scratch, ptr %call->scratch
  store i64 %caller_fp, ptr %call->caller_fp
  store i64 %fp, ptr %call->fp
  store ptr %thread_state, ptr %call->thread_state
  store i64 0, ptr %call->ticks
  store i64 0, ptr %call->next_poll
  %changes_fp = icmp ne i64 %fp, %caller_fp
  br i1 %changes_fp, label %change_fp, label %run
change_fp:
  call void @set_fp_state(i64 %fp)
  br label %run
run:
  %outcome = call {i64, ptr} @run_on_team(ptr %program, ptr %call)
  br i1 %changes_fp, label %restore_fp, label %ran
restore_fp:
  call void @set_fp_state(i64 %caller_fp)
  br label %ran
ran:
  br i1 %releases, label %acquire, label %done
acquire:
  call void @PyEval_RestoreThread(ptr %thread_state)
  br label %done
done:
  ret {i64, ptr} %outcome
}

; A METH_FASTCALL function. Executable's docstring says what it takes and returns.
define ptr @lanewise_call(ptr %self_array, ptr %objects, i64 %count) nounwind {
  %program = load ptr, ptr %self_array->data
  %result = tail call ptr @call_program(ptr %self_array, ptr %program, ptr %objects, i64 %count)
  ret ptr %result
}

define internal ptr @call_program(ptr %self_array, ptr %program, ptr %objects, i64 %count) nounwind {
entry:
  %pool = load ptr, ptr %program->pool
  %inputs = load i64, ptr %program->inputs
  %outputs = load i64, ptr %program->outputs
  %arguments = load ptr, ptr %program->arguments
  %bound_result = load ptr, ptr %program->result
  %is_bound = icmp ne ptr %bound_result, null
  %total = add i64 %inputs, %outputs
  %buffer_count = add i64 %total, $FIRST_ARGUMENT_BUFFER
  %moving = load i64, ptr %program->moving
  %address_count = add i64 %moving, %buffer_count
  %addresses = alloca ptr, i64 %address_count
  %buffers = getelementptr ptr, ptr %addresses, i64 %moving
  ; A loop's rounds may walk along these, so each argument has 8 bytes, in their order.
  %numbers = alloca double, i64 %buffer_count
  %argument_buffers = getelementptr ptr, ptr %buffers, i64 $FIRST_ARGUMENT_BUFFER
  %given = icmp eq i64 %count, %total
  %allocates = icmp eq i64 %count, %inputs
  %count_fits = or i1 %given, %allocates
  br i1 %count_fits, label %test, label %mismatch
test:
  %index = phi i64 [0, %entry], [%next_index, %check]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %check, label %check_overlap
check:
  %argument = getelementptr [$ARGUMENT_SIZE x i8], ptr %arguments, i64 %index
  %object_at = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %object_at
  %buffer = getelementptr ptr, ptr %argument_buffers, i64 %index
  %number = getelementptr double, ptr %numbers, i64 %index
  %fits = call i1 @accept(ptr %argument, ptr %object, ptr %buffer, ptr %number)
  %next_index = add i64 %index, 1
  br i1 %fits, label %test, label %mismatch
check_overlap:
  %overlapping = call i1 @overlaps(ptr %program, ptr %argument_buffers, i64 %count)
  br i1 %overlapping, label %decline, label %check_threads
mismatch:
  br label %decline
decline:
  %answer = phi ptr [@not_implemented, %mismatch], [@none, %check_overlap]
  br i1 %is_bound, label %raise, label %give_answer
give_answer:
  call void @Py_IncRef(ptr %answer)
  ret ptr %answer

check_threads:
  %threads = load i64, ptr %program->threads
  %threads_asked = load i64, ptr %pool->threads_asked
  %is_ready = icmp ule i64 %threads, %threads_asked
  br i1 %is_ready, label %find_result, label %get_ready
get_ready:
  %readied = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(ptr %self_array, ptr @make_ready,
                                                                ptr @one_integer, i64 %threads)
  call void @Py_DecRef(ptr %readied)
  %not_readied = icmp eq ptr %readied, null
  br i1 %not_readied, label %raised, label %find_result
find_result:
  br i1 %is_bound, label %use_bound, label %use_outputs
use_bound:
  call void @Py_IncRef(ptr %bound_result)
  br label %find_workspace
use_outputs:
  %collected = call ptr @collect(ptr %program, ptr %objects, i1 %given, ptr %argument_buffers)
  %no_result = icmp eq ptr %collected, null
  br i1 %no_result, label %no_memory, label %find_workspace
find_workspace:
  %result = phi ptr [%bound_result, %use_bound], [%collected, %use_outputs]
  %workspace_bytes = load i64, ptr %program->workspace_bytes
  %needs_workspace = icmp ne i64 %workspace_bytes, 0
  br i1 %needs_workspace, label %take, label %run
take:
  %taken = call ptr @take_workspace(ptr %pool, i64 %workspace_bytes)
  %none_taken = icmp eq ptr %taken, null
  br i1 %none_taken, label %drop_result, label %align
align:
  %aligned = call ptr @aligned_data(ptr %taken)
  br label %run

run:
  %block = phi ptr [null, %find_workspace], [%taken, %align]
  %workspace = phi ptr [null, %find_workspace], [%aligned, %align]
  %absolute_at = getelementptr ptr, ptr %buffers, i64 $ABSOLUTE_BUFFER
  store ptr null, ptr %absolute_at
  %workspace_at = getelementptr ptr, ptr %buffers, i64 $WORKSPACE_BUFFER
  store ptr %workspace, ptr %workspace_at
  %scratch_offset = load i64, ptr %program->scratch_offset
  %scratch = getelementptr i8, ptr %workspace, i64 %scratch_offset
  %outcome = call {i64, ptr} @run_program(ptr %program, ptr %buffers, ptr %scratch)
  br i1 %needs_workspace, label %give_back, label %ran
give_back:
  call void @return_workspace(ptr %pool, ptr %block)
  br label %ran
ran:
  %status = extractvalue {i64, ptr} %outcome, 0
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %done, label %stopped
done:
  ret ptr %result

stopped:
  call void @Py_DecRef(ptr %result)
  %stopped_at = extractvalue {i64, ptr} %outcome, 1
  %interrupted = icmp eq i64 %status, $INTERRUPTED
  br i1 %interrupted, label %raised, label %raise
drop_result:
  call void @Py_DecRef(ptr %result)
  br label %no_memory
no_memory:
  call void @PyErr_Clear()
  br label %raise
raise:
  %reason = phi i64 [$MISMATCH, %decline], [$NO_MEMORY, %no_memory], [%status, %stopped]
  %step = phi ptr [null, %decline], [null, %no_memory], [%stopped_at, %stopped]
  call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(ptr %self_array, ptr @fail,
                                                     ptr @three_integers, i64 %reason, ptr %step,
                                                     ptr %program)
  br label %raised
raised:
  ret ptr null
}
