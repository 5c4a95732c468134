; What pool.ll needs from Windows. All of these are in kernel32.dll.

declare i32 @GetCurrentProcessId()
declare i32 @GetActiveProcessorCount(i16)
declare i32 @GetModuleHandleExW(i32, ptr, ptr)
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @SwitchToThread()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)

; An SRWLOCK and a CONDITION_VARIABLE. Zero is how each starts.
@mutex = internal global ptr null, align 64
@wakeup = internal global ptr null, align 64

; A DLL cannot wait for threads to end while it is being unloaded. So one that has workers stays:
; the flags are GET_MODULE_HANDLE_EX_FLAG_PIN and _FROM_ADDRESS. JIT code is in no DLL, and there
; the call does nothing.
define internal void @system.prepare() nounwind {
  %module = alloca ptr
  call i32 @GetModuleHandleExW(i32 5, ptr @mutex, ptr %module)
  ret void
}

define internal i32 @system.process_id() nounwind {
  %id = call i32 @GetCurrentProcessId()
  ret i32 %id
}

define internal i32 @system.processors() nounwind {
  %count = call i32 @GetActiveProcessorCount(i16 -1)  ; ALL_PROCESSOR_GROUPS
  ret i32 %count
}

define internal i1 @system.start_thread(ptr %handle.at, ptr %function) nounwind {
  %handle = call ptr @CreateThread(ptr null, i64 0, ptr %function, ptr null, i32 0, ptr null)
  store ptr %handle, ptr %handle.at
  %started = icmp ne ptr %handle, null
  ret i1 %started
}

define internal void @system.yield() nounwind {
  call i32 @SwitchToThread()
  ret void
}

define internal void @system.lock() nounwind {
  call void @AcquireSRWLockExclusive(ptr @mutex)
  ret void
}

define internal void @system.unlock() nounwind {
  call void @ReleaseSRWLockExclusive(ptr @mutex)
  ret void
}

; Gives up the lock until it is woken.
define internal void @system.sleep() nounwind {
  call i32 @SleepConditionVariableSRW(ptr @wakeup, ptr @mutex, i32 -1, i32 0)  ; INFINITE
  ret void
}

define internal void @system.wake_all() nounwind {
  call void @WakeAllConditionVariable(ptr @wakeup)
  ret void
}
