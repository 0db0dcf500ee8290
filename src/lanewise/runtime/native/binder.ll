; The entry of a plan whose sizes are run-time values. It reads the sizes from the arguments, writes
; the tables that entry.ll runs, and goes on there. blocks.py explains the blocks that it works from.

declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyErr_NoMemory()
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)

; Runs instructions. It gives false as soon as a condition fails or a word overflows.
define internal i1 @evaluate(ptr %start, ptr %stop, ptr %registers) nounwind {
entry:
  br label %test
test:
  %instruction = phi ptr [%start, %entry], [%next_instruction, %next]
  %more = icmp ne ptr %instruction, %stop
  br i1 %more, label %decode, label %yes
decode:
  %code = load i64, ptr %instruction->code
  %number = load i64, ptr %instruction->number
  %first = load i64, ptr %instruction->first
  %first_at = getelementptr i64, ptr %registers, i64 %first
  %a = load i64, ptr %first_at
  %second = load i64, ptr %instruction->second
  %second_at = getelementptr i64, ptr %registers, i64 %second
  %b = load i64, ptr %second_at
  switch i64 %code, label %no [
    i64 $SCALE, label %scale
    i64 $OFFSET, label %add
    i64 $PRODUCT, label %multiply
    i64 $QUOTIENT, label %check_divisor
    i64 $LEAST, label %least
    i64 $MOST, label %most
    i64 $AT_LEAST, label %at_least
    i64 $AT_MOST, label %at_most
    i64 $DIFFERS, label %differs
  ]
scale:
  br label %multiply
multiply:
  %factor = phi i64 [%number, %scale], [%b, %decode]
  %addend = phi i64 [%b, %scale], [0, %decode]
  %checked_product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %factor)
  %product = extractvalue {i64, i1} %checked_product, 0
  %product_overflows = extractvalue {i64, i1} %checked_product, 1
  br i1 %product_overflows, label %no, label %add
add:
  %left = phi i64 [%a, %decode], [%product, %multiply]
  %right = phi i64 [%number, %decode], [%addend, %multiply]
  %checked_sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %left, i64 %right)
  %sum = extractvalue {i64, i1} %checked_sum, 0
  %sum_overflows = extractvalue {i64, i1} %checked_sum, 1
  br i1 %sum_overflows, label %no, label %write
check_divisor:
  %is_positive = icmp sgt i64 %b, 0
  br i1 %is_positive, label %divide, label %no
divide:
  ; Rounds down: a negative dividend is complemented before and after.
  %sign = ashr i64 %a, 63
  %magnitude = xor i64 %a, %sign
  %truncated = udiv i64 %magnitude, %b
  %quotient = xor i64 %truncated, %sign
  br label %write
least:
  %is_less = icmp slt i64 %a, %b
  %lesser = select i1 %is_less, i64 %a, i64 %b
  br label %write
most:
  %is_greater = icmp sgt i64 %a, %b
  %greater = select i1 %is_greater, i64 %a, i64 %b
  br label %write
write:
  %result = phi i64 [%sum, %add], [%quotient, %divide], [%lesser, %least], [%greater, %most]
  %to = load i64, ptr %instruction->to
  %to_at = getelementptr i64, ptr %registers, i64 %to
  store i64 %result, ptr %to_at
  br label %next
at_least:
  %is_enough = icmp sge i64 %a, %number
  br i1 %is_enough, label %next, label %no
at_most:
  %is_within = icmp sle i64 %a, %number
  br i1 %is_within, label %next, label %no
differs:
  %is_other = icmp ne i64 %a, %number
  br i1 %is_other, label %next, label %no
next:
  %next_instruction = getelementptr i8, ptr %instruction, i64 $INSTRUCTION_SIZE
  br label %test
yes:
  ret i1 true
no:
  ret i1 false
}

; Another thread may add a block that needs more than the `room` that this call has for registers.
define internal i1 @block_holds(ptr %block, ptr %registers, i64 %room) nounwind {
entry:
  %needed = load i64, ptr %block->registers
  %fits = icmp ule i64 %needed, %room
  br i1 %fits, label %run, label %no
run:
  %start = load ptr, ptr %block->conditions
  %stop = load ptr, ptr %block->values
  %holds = call i1 @evaluate(ptr %start, ptr %stop, ptr %registers)
  ret i1 %holds
no:
  ret i1 false
}

; The block whose conditions hold, or null. The one that served last is tried first.
define internal ptr @find_block(ptr %family, ptr %registers, i64 %room) nounwind {
entry:
  %latest = load atomic ptr, ptr %family->latest acquire, align 8
  %is_empty = icmp eq ptr %latest, null
  br i1 %is_empty, label %none, label %try_latest
try_latest:
  %serves_again = call i1 @block_holds(ptr %latest, ptr %registers, i64 %room)
  br i1 %serves_again, label %again, label %search
again:
  ret ptr %latest
search:
  %first = load atomic ptr, ptr %family->first acquire, align 8
  br label %try
try:
  %block = phi ptr [%first, %search], [%following, %next]
  %serves = call i1 @block_holds(ptr %block, ptr %registers, i64 %room)
  br i1 %serves, label %found, label %next
next:
  %following = load ptr, ptr %block->next
  %is_last = icmp eq ptr %following, null
  br i1 %is_last, label %none, label %try
found:
  store atomic ptr %block, ptr %family->latest release, align 8
  ret ptr %block
none:
  ret ptr null
}

; Each word is a constant plus two registers.
define internal void @expand(ptr %template, i64 %count, ptr %registers, ptr %words) nounwind {
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%next_index, %write]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %write, label %done
write:
  %constant_at = getelementptr {i64, i64}, ptr %template, i64 %index, i32 0
  %constant = load i64, ptr %constant_at
  %both_at = getelementptr {i64, i64}, ptr %template, i64 %index, i32 1
  %both = load i64, ptr %both_at
  %first = and i64 %both, 4294967295
  %first_at = getelementptr i64, ptr %registers, i64 %first
  %a = load i64, ptr %first_at
  %second = lshr i64 %both, 32
  %second_at = getelementptr i64, ptr %registers, i64 %second
  %b = load i64, ptr %second_at
  %partial = add i64 %constant, %a
  %word = add i64 %partial, %b
  %word_at = getelementptr i64, ptr %words, i64 %index
  store i64 %word, ptr %word_at
  %next_index = add i64 %index, 1
  br label %test
done:
  ret void
}

; Reads the symbols from the arguments' shapes and strides. It gives false if one has none.
define internal i1 @read_symbols(ptr %plan, ptr %objects, i64 %count, ptr %registers) nounwind {
entry:
  %sources = load ptr, ptr %plan->sources
  %symbols = load i64, ptr %plan->symbols
  %values = getelementptr i64, ptr %registers, i64 $FIRST_SYMBOL
  br label %test
test:
  %index = phi i64 [0, %entry], [%next_index, %read]
  %more = icmp ult i64 %index, %symbols
  br i1 %more, label %locate, label %yes
locate:
  %source = getelementptr [$SOURCE_SIZE x i8], ptr %sources, i64 %index
  %position = load i64, ptr %source->argument
  %is_given = icmp ult i64 %position, %count
  br i1 %is_given, label %check_type, label %no
check_type:
  %object_at = getelementptr ptr, ptr %objects, i64 %position
  %array = load ptr, ptr %object_at
  %type = load ptr, ptr %array->type
  %is_array = icmp eq ptr %type, @ndarray_type
  br i1 %is_array, label %check_rank, label %no
check_rank:
  %narrow_ndim = load i32, ptr %array->ndim
  %ndim = zext i32 %narrow_ndim to i64
  %axis = load i64, ptr %source->axis
  %has_axis = icmp ult i64 %axis, %ndim
  br i1 %has_axis, label %read, label %no
read:
  %shape = load ptr, ptr %array->shape
  %strides = load ptr, ptr %array->strides
  %kind = load i64, ptr %source->is_stride
  %is_stride = icmp ne i64 %kind, 0
  %numbers = select i1 %is_stride, ptr %strides, ptr %shape
  %number_at = getelementptr i64, ptr %numbers, i64 %axis
  %number = load i64, ptr %number_at
  %unit = load i64, ptr %source->unit
  %value = sdiv i64 %number, %unit
  %value_at = getelementptr i64, ptr %values, i64 %index
  store i64 %value, ptr %value_at
  %next_index = add i64 %index, 1
  br label %test
yes:
  ret i1 true
no:
  ret i1 false
}

; Writes a block of each family, from `start` on, and notes where in `places`. It gives false if
; one is missing or they would pass `limit`.
define internal i1 @write_blocks(ptr %plan, ptr %registers, i64 %room, ptr %places, ptr %start,
                                 ptr %limit) nounwind {
entry:
  %families = load ptr, ptr %plan->families
  %count = load i64, ptr %plan->family_count
  %here_at = getelementptr i64, ptr %registers, i64 $HERE
  br label %test
test:
  %index = phi i64 [0, %entry], [%next_index, %write]
  %here = phi ptr [%start, %entry], [%end, %write]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %find, label %yes
find:
  %family = getelementptr [$FAMILY_SIZE x i8], ptr %families, i64 %index
  %block = call ptr @find_block(ptr %family, ptr %registers, i64 %room)
  %is_missing = icmp eq ptr %block, null
  br i1 %is_missing, label %no, label %compute
compute:
  store ptr %here, ptr %here_at
  %values = load ptr, ptr %block->values
  %template = load ptr, ptr %block->template
  %computed = call i1 @evaluate(ptr %values, ptr %template, ptr %registers)
  %words = load i64, ptr %block->words
  %end = getelementptr i64, ptr %here, i64 %words
  %fits = icmp ule ptr %end, %limit
  %may_write = and i1 %computed, %fits
  br i1 %may_write, label %write, label %no
write:
  call void @expand(ptr %template, i64 %words, ptr %registers, ptr %here)
  %place = getelementptr ptr, ptr %places, i64 %index
  store ptr %here, ptr %place
  %next_index = add i64 %index, 1
  br label %test
yes:
  ret i1 true
no:
  ret i1 false
}

; Copies the stages' steps into one list, and notes in `starts` the step that each begins with.
define internal ptr @list_steps(ptr %plan, ptr %places, ptr %starts, ptr %steps) nounwind {
entry:
  %stages = load ptr, ptr %plan->stages
  %count = load i64, ptr %plan->stage_count
  br label %test
test:
  %index = phi i64 [0, %entry], [%next_index, %copy]
  %listed = phi i64 [0, %entry], [%next_listed, %copy]
  %start_at = getelementptr i64, ptr %starts, i64 %index
  store i64 %listed, ptr %start_at
  %end = getelementptr [$STEP_SIZE x i8], ptr %steps, i64 %listed
  %more = icmp ult i64 %index, %count
  br i1 %more, label %copy, label %done
copy:
  %stage = getelementptr [$STAGE_SIZE x i8], ptr %stages, i64 %index
  %family_number = load i64, ptr %stage->family
  %place = getelementptr ptr, ptr %places, i64 %family_number
  %members = load ptr, ptr %place
  %member_number = load i64, ptr %stage->member
  %member = getelementptr [$MEMBER_SIZE x i8], ptr %members, i64 %member_number
  %own = load ptr, ptr %member->steps
  %own_count = load i64, ptr %member->count
  %bytes = mul i64 %own_count, $STEP_SIZE
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr %own, i64 %bytes, i1 false)
  %next_listed = add i64 %listed, %own_count
  %next_index = add i64 %index, 1
  br label %test
done:
  ret ptr %end
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; A jump's goal is written as a stage, and becomes a step.
define internal void @aim_jumps(ptr %steps, ptr %steps_end, ptr %starts) nounwind {
entry:
  br label %test
test:
  %step = phi ptr [%steps, %entry], [%next_step, %next]
  %more = icmp ne ptr %step, %steps_end
  br i1 %more, label %look, label %done
look:
  %kernel = load ptr, ptr %step->kernel
  %is_jump = icmp eq ptr %kernel, null
  br i1 %is_jump, label %aim, label %next
aim:
  %words = load ptr, ptr %step->words
  %goal_at = getelementptr i64, ptr %words, i64 2
  %stage_number = load i64, ptr %goal_at
  %start_at = getelementptr i64, ptr %starts, i64 %stage_number
  %goal = load i64, ptr %start_at
  store i64 %goal, ptr %goal_at
  br label %next
next:
  %next_step = getelementptr i8, ptr %step, i64 $STEP_SIZE
  br label %test
done:
  ret void
}

; A METH_FASTCALL function, like lanewise_call. It also gives NotImplemented for sizes that the
; plan has no blocks for.
define ptr @lanewise_bind(ptr %self_array, ptr %objects, i64 %count) nounwind {
entry:
  %plan = load ptr, ptr %self_array->data
  %room = load i64, ptr %plan->registers
  %families = load i64, ptr %plan->family_count
  %stages = load i64, ptr %plan->stage_count
  %words = load i64, ptr %plan->words
  %starts_at = add i64 %room, %families
  %last_start_at = add i64 %starts_at, %stages
  %blocks_at = add i64 %last_start_at, 1
  %steps_at = add i64 %blocks_at, %words
  %total = add i64 %steps_at, %words
  %bytes = mul i64 %total, $WORD
  %registers = call ptr @PyMem_RawMalloc(i64 %bytes)
  %no_memory = icmp eq ptr %registers, null
  br i1 %no_memory, label %raise, label %read
raise:
  %nothing = call ptr @PyErr_NoMemory()
  ret ptr %nothing
read:
  store i64 0, ptr %registers
  %places = getelementptr i64, ptr %registers, i64 %room
  %starts = getelementptr i64, ptr %registers, i64 %starts_at
  %blocks = getelementptr i64, ptr %registers, i64 %blocks_at
  %steps = getelementptr i64, ptr %registers, i64 %steps_at
  %has_symbols = call i1 @read_symbols(ptr %plan, ptr %objects, i64 %count, ptr %registers)
  br i1 %has_symbols, label %write, label %decline
write:
  %written = call i1 @write_blocks(ptr %plan, ptr %registers, i64 %room, ptr %places, ptr %blocks,
                                   ptr %steps)
  br i1 %written, label %run, label %decline
decline:
  call void @Py_IncRef(ptr @not_implemented)
  br label %done
run:
  %steps_end = call ptr @list_steps(ptr %plan, ptr %places, ptr %starts, ptr %steps)
  call void @aim_jumps(ptr %steps, ptr %steps_end, ptr %starts)
  %last_place = getelementptr ptr, ptr %starts, i64 -1
  %program = load ptr, ptr %last_place
  store ptr %steps, ptr %program->steps
  store ptr %steps_end, ptr %program->steps_end
  %outcome = call ptr @call_program(ptr %self_array, ptr %program, ptr %objects, i64 %count)
  br label %done
done:
  %result = phi ptr [@not_implemented, %decline], [%outcome, %run]
  call void @PyMem_RawFree(ptr %registers)
  ret ptr %result
}

; Walks `count` rows of symbols. For each, `accepted` says whether the first family's conditions
; hold. It stops at the first accepted row for which other families have no block, marks those in
; `missing`, and gives the row's number, or else `count`.
define i64 @lanewise_survey(ptr %plan, ptr %rows, i64 %count, ptr %accepted, ptr %missing,
                            ptr %registers) nounwind {
entry:
  %room = load i64, ptr %plan->registers
  %symbols = load i64, ptr %plan->symbols
  %row_bytes = mul i64 %symbols, $WORD
  %families = load ptr, ptr %plan->families
  %family_count = load i64, ptr %plan->family_count
  %values = getelementptr i64, ptr %registers, i64 $FIRST_SYMBOL
  br label %test
test:
  %row = phi i64 [0, %entry], [%next_row, %next]
  %more = icmp ult i64 %row, %count
  br i1 %more, label %read, label %done
read:
  %offset = mul i64 %row, %row_bytes
  %given = getelementptr i8, ptr %rows, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %values, ptr %given, i64 %row_bytes, i1 false)
  %block = call ptr @find_block(ptr %families, ptr %registers, i64 %room)
  %holds = icmp ne ptr %block, null
  br i1 %holds, label %compute, label %judge
compute:
  %start = load ptr, ptr %block->values
  %stop = load ptr, ptr %block->template
  %computed = call i1 @evaluate(ptr %start, ptr %stop, ptr %registers)
  br label %judge
judge:
  %is_accepted = phi i1 [false, %read], [%computed, %compute]
  %verdict = zext i1 %is_accepted to i8
  %verdict_at = getelementptr i8, ptr %accepted, i64 %row
  store i8 %verdict, ptr %verdict_at
  br i1 %is_accepted, label %look, label %next
look:
  %index = phi i64 [1, %judge], [%next_index, %look]
  %any_before = phi i1 [false, %judge], [%any, %look]
  %family = getelementptr [$FAMILY_SIZE x i8], ptr %families, i64 %index
  %found = call ptr @find_block(ptr %family, ptr %registers, i64 %room)
  %is_missing = icmp eq ptr %found, null
  %mark = zext i1 %is_missing to i8
  %mark_at = getelementptr i8, ptr %missing, i64 %index
  store i8 %mark, ptr %mark_at
  %any = or i1 %any_before, %is_missing
  %next_index = add i64 %index, 1
  %has_next = icmp ult i64 %next_index, %family_count
  br i1 %has_next, label %look, label %looked
looked:
  br i1 %any, label %done, label %next
next:
  %next_row = add i64 %row, 1
  br label %test
done:
  ret i64 %row
}
