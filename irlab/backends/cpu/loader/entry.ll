; The native side of a kernel call, compiled once and shared by every kernel.
;
; @call is a CPython function. It accepts plain NumPy arrays and Python numbers that plainly fit
; the kernel's plan (see native.py), and hands any other call to Python, which converts or explains.
; native.py defines %CLong, C's `long`, and @now, which gives `perf_counter` in nanoseconds.

%Object = type { i64, ptr }  ; reference count, type
%Array = type { %Object, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, rank, shape, strides, base, dtype, flags
%Record = type { i64, [4 x i64], i64, ptr, double, i64 }  ; abi.CallRecord
%Plan = type { ptr, ptr, ptr, i64, [0 x %Param] }  ; kernel, fallback, explain, count, parameters
%Param = type { ptr, ptr, i64, i64, i64, i64, i64, i64 }
;               type, dtype, rank, log2 of the item size, alignment - 1, flags, least, greatest
%Extent = type { i64, i64, i1 }  ; an argument's first byte, its last, and whether it is written

@_Py_NoneStruct = external global %Object
@PyFloat_Type = external global %Object
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyBytes_AsString(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare ptr @PyThread_tss_get(ptr)
declare %CLong @PyThread_get_thread_ident()

; The key under which a thread keeps the flag of its Cancellation, if it has one.
@cancellation_key = external global i8
; From interrupts.py: two numbers, and three Python functions.
@main_thread = external global %CLong
@displaced_socket = external global i64
@wakeup_socket = external global %Object
@set_wakeup_fd = external global %Object
@raise_callback_failure = external global %Object

; Stop flags. In each, the bit 1 means cancelled, and the bit 2 means interrupted.
@never = private constant i32 0
@interrupted = internal global i32 0
; The flag that an interrupt sets: `@interrupted`, or that of the main thread's Cancellation.
@listener = internal global ptr @interrupted

define ptr @call(ptr %self, ptr %args, i64 %count) nounwind {
entry:
  %frame = alloca [256 x i64]
  %extents = alloca [32 x %Extent]
  %record = alloca %Record
  %overflow = alloca i32
  %plan = call ptr @PyBytes_AsString(ptr %self)
  %expected.at = getelementptr %Plan, ptr %plan, i64 0, i32 3
  %expected = load i64, ptr %expected.at
  %right_count = icmp eq i64 %count, %expected
  br i1 %right_count, label %argument, label %fall_back

argument:
  %n = phi i64 [ 0, %entry ], [ %next, %accepted ]
  %slot = phi ptr [ %frame, %entry ], [ %next_slot, %accepted ]
  %arg.at = getelementptr ptr, ptr %args, i64 %n
  %arg = load ptr, ptr %arg.at
  %param = getelementptr %Plan, ptr %plan, i64 0, i32 4, i64 %n
  %extent = getelementptr %Extent, ptr %extents, i64 %n
  %extent.last = getelementptr %Extent, ptr %extent, i64 0, i32 1
  %extent.written = getelementptr %Extent, ptr %extent, i64 0, i32 2
  %after_slot = getelementptr i64, ptr %slot, i64 1
  %type.at = getelementptr %Object, ptr %arg, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %wanted_type = load ptr, ptr %param
  %right_type = icmp eq ptr %type, %wanted_type
  br i1 %right_type, label %typed, label %fall_back
typed:
  %wanted_dtype.at = getelementptr %Param, ptr %param, i64 0, i32 1
  %wanted_dtype = load ptr, ptr %wanted_dtype.at
  %is_scalar = icmp eq ptr %wanted_dtype, null
  br i1 %is_scalar, label %scalar, label %array

scalar:
  store i64 0, ptr %extent
  store i64 0, ptr %extent.last
  store i1 false, ptr %extent.written
  %least.at = getelementptr %Param, ptr %param, i64 0, i32 6
  %greatest.at = getelementptr %Param, ptr %param, i64 0, i32 7
  %least = load i64, ptr %least.at
  %greatest = load i64, ptr %greatest.at
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %integer
float:
  %real = call double @PyFloat_AsDouble(ptr %arg)
  store double %real, ptr %slot
  %magnitude = call double @llvm.fabs.f64(double %real)
  %magnitude.bits = bitcast double %magnitude to i64
  %finite = icmp sle i64 %magnitude.bits, %greatest
  br i1 %finite, label %accepted, label %fall_back
integer:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %arg, ptr %overflow)
  store i64 %whole, ptr %slot
  %overflowed = load i32, ptr %overflow
  %fits = icmp eq i32 %overflowed, 0
  %high_enough = icmp sge i64 %whole, %least
  %low_enough = icmp sle i64 %whole, %greatest
  %in_range = and i1 %high_enough, %low_enough
  %good_integer = and i1 %fits, %in_range
  br i1 %good_integer, label %accepted, label %fall_back

array:
  %data.at = getelementptr %Array, ptr %arg, i64 0, i32 1
  %rank.at = getelementptr %Array, ptr %arg, i64 0, i32 2
  %shape.at = getelementptr %Array, ptr %arg, i64 0, i32 3
  %strides.at = getelementptr %Array, ptr %arg, i64 0, i32 4
  %dtype.at = getelementptr %Array, ptr %arg, i64 0, i32 6
  %flags.at = getelementptr %Array, ptr %arg, i64 0, i32 7
  %wanted_rank.at = getelementptr %Param, ptr %param, i64 0, i32 2
  %shift.at = getelementptr %Param, ptr %param, i64 0, i32 3
  %misalignment.at = getelementptr %Param, ptr %param, i64 0, i32 4
  %wanted_flags.at = getelementptr %Param, ptr %param, i64 0, i32 5
  %data = load i64, ptr %data.at
  %rank.narrow = load i32, ptr %rank.at
  %rank = zext i32 %rank.narrow to i64
  %shape = load ptr, ptr %shape.at
  %strides = load ptr, ptr %strides.at
  %dtype = load ptr, ptr %dtype.at
  %flags.narrow = load i32, ptr %flags.at
  %flags = zext i32 %flags.narrow to i64
  %wanted_rank = load i64, ptr %wanted_rank.at
  %shift = load i64, ptr %shift.at
  %misalignment = load i64, ptr %misalignment.at
  %wanted_flags = load i64, ptr %wanted_flags.at
  %written = icmp ne i64 %wanted_flags, 0
  %item_size = shl i64 1, %shift
  %last_byte = sub i64 %item_size, 1
  store i64 %data, ptr %slot
  %right_dtype = icmp eq ptr %dtype, %wanted_dtype
  %right_rank = icmp eq i64 %rank, %wanted_rank
  %right_kind = and i1 %right_dtype, %right_rank
  %stray_bits = and i64 %data, %misalignment
  %aligned = icmp eq i64 %stray_bits, 0
  %present_flags = and i64 %flags, %wanted_flags
  %writable = icmp eq i64 %present_flags, %wanted_flags
  %usable = and i1 %aligned, %writable
  %good_array = and i1 %right_kind, %usable
  br i1 %good_array, label %axes, label %fall_back

; From the last axis to the first: fill the frame, and find the bytes that the array spans.
axes:
  %left = phi i64 [ %rank, %array ], [ %axis, %measure ]
  %below = phi i64 [ 0, %array ], [ %further_below, %measure ]
  %span = phi i64 [ %last_byte, %array ], [ %wider, %measure ]
  %measured = icmp eq i64 %left, 0
  br i1 %measured, label %spanned, label %measure
measure:
  %axis = sub i64 %left, 1
  %length.at = getelementptr i64, ptr %shape, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %length = load i64, ptr %length.at
  %stride = load i64, ptr %stride.at
  %elements = ashr i64 %stride, %shift
  %length.slot = getelementptr [2 x i64], ptr %after_slot, i64 %axis, i64 0
  %stride.slot = getelementptr [2 x i64], ptr %after_slot, i64 %axis, i64 1
  store i64 %length, ptr %length.slot
  store i64 %elements, ptr %stride.slot
  %steps = sub i64 %length, 1
  %step = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %reach = mul i64 %steps, %step
  %wider = add i64 %span, %reach
  %backwards = icmp slt i64 %stride, 0
  %back = select i1 %backwards, i64 %reach, i64 0
  %further_below = add i64 %below, %back
  %empty = icmp eq i64 %length, 0
  %fraction = and i64 %stride, %last_byte
  %ragged = icmp ne i64 %fraction, 0
  %unusual = or i1 %empty, %ragged
  ; An output's step must clear the later axes, unless NumPy knows it is Fortran-contiguous.
  %short_step = icmp sle i64 %step, %span
  %taken = icmp ne i64 %steps, 0
  %tangled = and i1 %short_step, %taken
  %fortran_flag = and i64 %flags, 2
  %not_fortran = icmp eq i64 %fortran_flag, 0
  %must_clear = and i1 %written, %not_fortran
  %may_repeat = and i1 %tangled, %must_clear
  %doubtful = or i1 %unusual, %may_repeat
  br i1 %doubtful, label %fall_back, label %axes
spanned:
  %first = sub i64 %data, %below
  %last = add i64 %first, %span
  store i64 %first, ptr %extent
  store i64 %last, ptr %extent.last
  store i1 %written, ptr %extent.written
  %after_axes = getelementptr [2 x i64], ptr %after_slot, i64 %rank
  br label %others

; If either is written, this array and each earlier one must lie apart.
others:
  %other = phi ptr [ %extents, %spanned ], [ %next_other, %compare ]
  %compared = icmp eq ptr %other, %extent
  br i1 %compared, label %accepted, label %compare
compare:
  %other.last.at = getelementptr %Extent, ptr %other, i64 0, i32 1
  %other.written.at = getelementptr %Extent, ptr %other, i64 0, i32 2
  %other.first = load i64, ptr %other
  %other.last = load i64, ptr %other.last.at
  %other.written = load i1, ptr %other.written.at
  %starts_before = icmp ule i64 %other.first, %last
  %ends_after = icmp uge i64 %other.last, %first
  %meet = and i1 %starts_before, %ends_after
  %matters = or i1 %written, %other.written
  %clash = and i1 %meet, %matters
  %next_other = getelementptr %Extent, ptr %other, i64 1
  br i1 %clash, label %fall_back, label %others

accepted:
  %next_slot = phi ptr [ %after_slot, %float ], [ %after_slot, %integer ], [ %after_axes, %others ]
  %next = add i64 %n, 1
  %all_accepted = icmp eq i64 %next, %count
  br i1 %all_accepted, label %run, label %argument

run:
  %kernel = load ptr, ptr %plan
  %status = call i32 @launch(ptr %kernel, ptr %frame, ptr %record, i64 1)
  switch i32 %status, label %failed [ i32 0, label %succeeded
                                      i32 -1, label %raised ]
succeeded:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
raised:
  ret ptr null
failed:
  ; If no statement owns up, the prologue refused, and Python can say why.
  %failure = load i64, ptr %record
  %anonymous = icmp eq i64 %failure, 0
  %not_stopped = icmp ne i32 %status, 4
  %refused = and i1 %anonymous, %not_stopped
  br i1 %refused, label %fall_back, label %report
report:
  %explain.at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %explain = load ptr, ptr %explain.at
  %status.wide = sext i32 %status to i64
  %record.address = ptrtoint ptr %record to i64
  %nothing = call ptr @call_with_numbers(ptr %explain, i64 2, i64 %status.wide, i64 %record.address)
  ret ptr %nothing
fall_back:
  %fallback.at = getelementptr %Plan, ptr %plan, i64 0, i32 1
  %fallback = load ptr, ptr %fallback.at
  %result = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr null)
  ret ptr %result
}

; Run a kernel `times` times, holding the GIL on entry and on return. Gives an abi.Status, or -1
; with a Python exception set. Only a kernel that says its work may be long pays for releasing the
; GIL, and only one that might keep a person waiting pays for listening to Ctrl-C.
define i32 @launch(ptr %kernel, ptr %frame, ptr %record, i64 %times) nounwind noinline {
entry:
  %patient = getelementptr %Record, ptr %record, i64 0, i32 2
  %stop = getelementptr %Record, ptr %record, i64 0, i32 3
  %work.at = getelementptr %Record, ptr %record, i64 0, i32 4
  store double 1.0e18, ptr %work.at
  store i64 0, ptr %record
  store i64 0, ptr %patient
  store ptr @never, ptr %stop
  %once = icmp eq i64 %times, 1
  br i1 %once, label %brief, label %long
brief:
  %brief_status = call i32 %kernel(ptr %frame, ptr %record)
  %too_long = icmp eq i32 %brief_status, 5
  br i1 %too_long, label %long, label %done

long:
  store i64 1, ptr %patient
  %own_flag = call ptr @PyThread_tss_get(ptr @cancellation_key)
  %has_flag = icmp ne ptr %own_flag, null
  %this_thread = call %CLong @PyThread_get_thread_ident()
  %main_thread = load %CLong, ptr @main_thread
  %is_main = icmp eq %CLong %this_thread, %main_thread
  %work = load double, ptr %work.at
  %noticeable = fcmp ugt double %work, 8.0e6
  %listens = and i1 %is_main, %noticeable
  %outer_listener = load ptr, ptr @listener
  %usual_flag = select i1 %listens, ptr @interrupted, ptr @never
  %flag = select i1 %has_flag, ptr %own_flag, ptr %usual_flag
  store ptr %flag, ptr %stop
  br i1 %listens, label %listen, label %release
; Have Python report interrupts to our socket meanwhile. interrupts.py says why.
listen:
  %socket.object = call ptr @PyObject_CallNoArgs(ptr @wakeup_socket)
  %no_socket = icmp eq ptr %socket.object, null
  br i1 %no_socket, label %done, label %redirect
redirect:
  %socket = call i64 @take_number(ptr %socket.object)
  store ptr %flag, ptr @listener
  atomicrmw and ptr %flag, i32 -3 monotonic  ; an earlier interrupt has been dealt with
  %displaced = call i64 @swap_wakeup_socket(i64 %socket)
  store i64 %displaced, ptr @displaced_socket
  br label %release
release:
  %previous = phi i64 [ %displaced, %redirect ], [ -1, %long ]
  %thread = call ptr @PyEval_SaveThread()
  %start = call i64 @now()
  br label %repeat
repeat:
  %to_go = phi i64 [ %times, %release ], [ %fewer, %repeat ]
  %status = call i32 %kernel(ptr %frame, ptr %record)
  %fewer = sub i64 %to_go, 1
  %more = icmp ne i64 %fewer, 0
  %ok = icmp eq i32 %status, 0
  %again = and i1 %more, %ok
  br i1 %again, label %repeat, label %acquire
; The clock stops first, because another thread may keep the GIL for milliseconds.
acquire:
  %end = call i64 @now()
  %elapsed = sub i64 %end, %start
  %elapsed.at = getelementptr %Record, ptr %record, i64 0, i32 5
  store i64 %elapsed, ptr %elapsed.at
  call void @PyEval_RestoreThread(ptr %thread)
  br i1 %listens, label %give_back, label %done
give_back:
  call i64 @swap_wakeup_socket(i64 %previous)
  store ptr %outer_listener, ptr @listener
  %before = atomicrmw and ptr %flag, i32 -3 monotonic
  %signal_bit = and i32 %before, 2
  %heard = icmp ne i32 %signal_bit, 0
  br i1 %heard, label %deliver, label %done
deliver:
  %outcome = call i32 @PyErr_CheckSignals()
  %exception = icmp ne i32 %outcome, 0
  br i1 %exception, label %done, label %ask_callbacks
; If the kernel called a Python function, the handler may have run, and raised, in there.
ask_callbacks:
  %none = call ptr @PyObject_CallNoArgs(ptr @raise_callback_failure)
  call void @Py_DecRef(ptr %none)
  %failure = icmp eq ptr %none, null
  br i1 %failure, label %done, label %shrugged_off
; The program's own handler raised nothing. Outputs depend only on inputs, so start again.
shrugged_off:
  %stopped = icmp eq i32 %status, 4
  br i1 %stopped, label %long, label %done

done:
  %result = phi i32 [ %brief_status, %brief ], [ -1, %listen ], [ %status, %acquire ],
                    [ %status, %give_back ], [ -1, %deliver ], [ -1, %ask_callbacks ],
                    [ %status, %shrugged_off ]
  ret i32 %result
}

; Called with the GIL held, so `@listener` cannot change meanwhile.
define void @on_interrupt() nounwind {
  %flag = load ptr, ptr @listener
  atomicrmw or ptr %flag, i32 2 monotonic
  ret void
}

; `signal.set_wakeup_fd(socket)`: gives the socket that was set before, or -1 for none.
define internal i64 @swap_wakeup_socket(i64 %socket) nounwind {
entry:
  %result = call ptr @call_with_numbers(ptr @set_wakeup_fd, i64 1, i64 %socket, i64 0)
  %refused = icmp eq ptr %result, null
  br i1 %refused, label %do_without, label %swapped
do_without:
  call void @PyErr_Clear()
  ret i64 -1
swapped:
  %previous = call i64 @take_number(ptr %result)
  ret i64 %previous
}

; `function(first)` or `function(first, second)`. Gives null if that raises.
define internal ptr @call_with_numbers(ptr %function, i64 %count, i64 %first, i64 %second) nounwind {
  %args = alloca [2 x ptr]
  %second.at = getelementptr ptr, ptr %args, i64 1
  %first.object = call ptr @PyLong_FromLongLong(i64 %first)
  %second.object = call ptr @PyLong_FromLongLong(i64 %second)
  store ptr %first.object, ptr %args
  store ptr %second.object, ptr %second.at
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr null)
  call void @Py_DecRef(ptr %first.object)
  call void @Py_DecRef(ptr %second.object)
  ret ptr %result
}

; The value of a Python int, whose reference is given up.
define internal i64 @take_number(ptr %object) nounwind {
  %number = call i64 @PyLong_AsLongLong(ptr %object)
  call void @Py_DecRef(ptr %object)
  ret i64 %number
}
