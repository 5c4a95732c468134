; Running a kernel for Python: releasing the GIL, listening for Ctrl-C, and timing it.
;
; native.py joins this to call.ll, and defines %CLong, C's `long`, and @now, which gives
; `perf_counter` in nanoseconds.

%Record = type {  ; abi.CallRecord
  i64,            ; 0 failure: the statement that failed, or 0
  [4 x i64],      ; 1 the numbers in its message
  i64,            ; 2 patient: whether the caller is ready for a long wait
  ptr,            ; 3 stop: the flag that long loops look at
  double,         ; 4 work: a bound, if the kernel found it too long
  i64             ; 5 nanoseconds elapsed
}

declare void @Py_DecRef(ptr)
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

; Stop flags. In each, the bit of value 1 means cancelled, and that of value 2 interrupted.
@never = private constant i32 0
@interrupted = internal global i32 0
; The flag that an interrupt sets: `@interrupted`, or that of the main thread's Cancellation.
@listener = internal global ptr @interrupted

; Run a kernel `times` times, holding the GIL on entry and on return. Gives an abi.Status, or -1
; with a Python exception set. Only a kernel that says its work may be long pays for releasing the
; GIL, and only one that might keep a person waiting pays for listening to Ctrl-C.
;
;   if times == 1 and (status := kernel(patient=False)) != TOO_LONG:     brief
;       return status
;   if this is the main thread and the work is noticeable:               long
;       have an interrupt set the stop flag                              listen
;   without the GIL: run kernel(patient=True) so many times              release, repeat, acquire
;   if an interrupt came:                                                give_back
;       let Python's handler raise; if it does not, start again          deliver
define i32 @launch(ptr %kernel, ptr %frame, ptr %record, i64 %times) nounwind noinline {
entry:
  %patient = getelementptr %Record, ptr %record, i64 0, i32 2
  %stop = getelementptr %Record, ptr %record, i64 0, i32 3
  %work.at = getelementptr %Record, ptr %record, i64 0, i32 4
  store double 1.0e18, ptr %work.at  ; long, until the kernel says otherwise
  store i64 0, ptr %record
  store i64 0, ptr %patient
  store ptr @never, ptr %stop
  %once = icmp eq i64 %times, 1
  br i1 %once, label %brief, label %long
brief:
  %brief_status = call i32 %kernel(ptr %frame, ptr %record)
  %too_long = icmp eq i32 %brief_status, 5  ; Status.TOO_LONG
  br i1 %too_long, label %long, label %done

long:
  store i64 1, ptr %patient
  %own_flag = call ptr @PyThread_tss_get(ptr @cancellation_key)
  %has_flag = icmp ne ptr %own_flag, null
  %this_thread = call %CLong @PyThread_get_thread_ident()
  %main_thread = load %CLong, ptr @main_thread
  %is_main = icmp eq %CLong %this_thread, %main_thread
  %work = load double, ptr %work.at
  %noticeable = fcmp ugt double %work, 8.0e6  ; instructions: a few milliseconds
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
  atomicrmw and ptr %flag, i32 -3 monotonic  ; clear the bit 2: that interrupt has been dealt with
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
  %before = atomicrmw and ptr %flag, i32 -3 monotonic  ; read the bit 2, and clear it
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
  %stopped = icmp eq i32 %status, 4  ; Status.STOPPED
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
