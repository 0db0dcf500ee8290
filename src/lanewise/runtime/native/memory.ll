; Results and workspaces. All are NumPy arrays, made through NumPy's C interface.
; A function that gives null has failed, and has left a Python exception.

@ndarray_type = external global i8
@byte_dtype = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)

; Room for `bytes` bytes from `aligned_data` on.
define internal ptr @new_block(i64 %bytes) nounwind {
  %shape = alloca i64
  %padded = add i64 %bytes, $APART
  store i64 %padded, ptr %shape
  call void @Py_IncRef(ptr @byte_dtype)
  %block = call ptr @PyArray_NewFromDescr(ptr @ndarray_type, ptr @byte_dtype, i32 1, ptr %shape,
                                          ptr null, ptr null, i32 0, ptr null)
  ret ptr %block
}

define internal ptr @aligned_data(ptr %array) nounwind {
  %data = load ptr, ptr %array->data
  %address = ptrtoint ptr %data to i64
  %negated = sub i64 0, %address
  %gap = urem i64 %negated, $APART
  %aligned = getelementptr i8, ptr %data, i64 %gap
  ret ptr %aligned
}

define internal i64 @block_bytes(ptr %array) nounwind {
  %shape = load ptr, ptr %array->shape
  %padded = load i64, ptr %shape
  %bytes = sub i64 %padded, $APART
  ret i64 %bytes
}

; A small result owns its memory. A large one is a view that starts on a cache line.
define internal ptr @new_result(ptr %argument) nounwind {
entry:
  %bytes = load i64, ptr %argument->bytes
  %is_large = icmp uge i64 %bytes, $ALIGNED_FROM_BYTES
  br i1 %is_large, label %allocate, label %describe
allocate:
  %new_block = call ptr @new_block(i64 %bytes)
  %no_block = icmp eq ptr %new_block, null
  br i1 %no_block, label %failed, label %align
align:
  %aligned = call ptr @aligned_data(ptr %new_block)
  br label %describe
describe:
  %block = phi ptr [null, %entry], [%new_block, %align]
  %data = phi ptr [null, %entry], [%aligned, %align]
  %flags = phi i32 [0, %entry], [$WRITEABLE, %align]
  %dtype = load ptr, ptr %argument->object
  %wide_ndim = load i64, ptr %argument->ndim
  %ndim = trunc i64 %wide_ndim to i32
  %shape = load ptr, ptr %argument->shape
  %strides = load ptr, ptr %argument->strides
  call void @Py_IncRef(ptr %dtype)
  %result = call ptr @PyArray_NewFromDescr(ptr @ndarray_type, ptr %dtype, i32 %ndim, ptr %shape,
                                           ptr %strides, ptr %data, i32 %flags, ptr null)
  %no_result = icmp eq ptr %result, null
  br i1 %no_result, label %drop_block, label %made
made:
  br i1 %is_large, label %attach, label %done
attach:
  call i32 @PyArray_SetBaseObject(ptr %result, ptr %block)
  br label %done
done:
  ret ptr %result
drop_block:
  call void @Py_DecRef(ptr %block)
  br label %failed
failed:
  ret ptr null
}

; A workspace that no other call has. One that an earlier call kept spares the page faults.
define internal ptr @take_workspace(ptr %pool, i64 %bytes) nounwind {
entry:
  %slots = getelementptr i8, ptr %pool, i64 $KEPT_OFFSET
  br label %peek
peek:
  %index = phi i64 [0, %entry], [%next_index, %next]
  %slot = getelementptr ptr, ptr %slots, i64 %index
  %seen = load atomic ptr, ptr %slot monotonic, align 8
  %seems_empty = icmp eq ptr %seen, null
  br i1 %seems_empty, label %next, label %take
take:
  %kept = atomicrmw xchg ptr %slot, ptr null acquire
  %was_empty = icmp eq ptr %kept, null
  br i1 %was_empty, label %next, label %measure
next:
  %next_index = add i64 %index, 1
  %more = icmp ult i64 %next_index, $KEPT_WORKSPACES
  br i1 %more, label %peek, label %allocate
measure:
  %kept_bytes = call i64 @block_bytes(ptr %kept)
  atomicrmw sub ptr %pool->kept_bytes, i64 %kept_bytes monotonic
  %fits = icmp uge i64 %kept_bytes, %bytes
  br i1 %fits, label %reuse, label %replace
reuse:
  ret ptr %kept
replace:
  call void @Py_DecRef(ptr %kept)
  br label %allocate
allocate:
  %block = call ptr @new_block(i64 %bytes)
  ret ptr %block
}

; Keeps a workspace for a later call, or frees it where enough is kept.
define internal void @return_workspace(ptr %pool, ptr %block) nounwind {
entry:
  %slots = getelementptr i8, ptr %pool, i64 $KEPT_OFFSET
  %bytes = call i64 @block_bytes(ptr %block)
  %before = atomicrmw add ptr %pool->kept_bytes, i64 %bytes monotonic
  %total = add i64 %before, %bytes
  %has_room = icmp ule i64 %total, $MOST_KEPT_BYTES
  br i1 %has_room, label %offer, label %free
offer:
  %index = phi i64 [0, %entry], [%next_index, %next]
  %slot = getelementptr ptr, ptr %slots, i64 %index
  %outcome = cmpxchg ptr %slot, ptr null, ptr %block release monotonic
  %placed = extractvalue {ptr, i1} %outcome, 1
  br i1 %placed, label %done, label %next
next:
  %next_index = add i64 %index, 1
  %more = icmp ult i64 %next_index, $KEPT_WORKSPACES
  br i1 %more, label %offer, label %free
free:
  atomicrmw sub ptr %pool->kept_bytes, i64 %bytes monotonic
  call void @Py_DecRef(ptr %block)
  br label %done
done:
  ret void
}
