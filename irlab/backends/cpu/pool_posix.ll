; What pool.ll needs from Linux, macOS and their kin.
; platform.py defines @processors_online and @at_unload.

declare i32 @getpid()
declare i64 @sysconf(i32)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

; Their size differs between systems, and this is more than any needs.
@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64

define internal void @system.prepare() nounwind {
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  call void @at_unload(ptr @dismiss_workers)
  ret void
}

define internal i32 @system.process_id() nounwind {
  %id = call i32 @getpid()
  ret i32 %id
}

define internal i32 @system.processors() nounwind {
  %query = load i32, ptr @processors_online
  %online = call i64 @sysconf(i32 %query)
  %count = trunc i64 %online to i32
  ret i32 %count
}

define internal i1 @system.start_thread(ptr %handle.at, ptr %function) nounwind {
  %error = call i32 @pthread_create(ptr %handle.at, ptr null, ptr %function, ptr null)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}

define internal void @system.yield() nounwind {
  call i32 @sched_yield()
  ret void
}

define internal void @system.lock() nounwind {
  call i32 @pthread_mutex_lock(ptr @mutex)
  ret void
}

define internal void @system.unlock() nounwind {
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}

; Gives up the lock until it is woken.
define internal void @system.sleep() nounwind {
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  ret void
}

define internal void @system.wake_all() nounwind {
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  ret void
}

; End the workers before `dlclose` takes their code away. This also runs as a program exits, when
; a loop may still have the pool; then it is left alone. Any later loop runs on one thread.
define internal void @dismiss_workers() nounwind {
entry:
  %me = call i32 @getpid()
  %holder = atomicrmw xchg ptr @holder, i32 %me acquire
  %is_idle = icmp ne i32 %holder, %me
  %starter = load i32, ptr @starter
  %are_ours = icmp eq i32 %starter, %me
  %can = and i1 %is_idle, %are_ours
  br i1 %can, label %announce, label %done
announce:
  store atomic i32 1, ptr @dismissed seq_cst, align 4
  atomicrmw add ptr @generation, i32 1 seq_cst
  call void @wake_workers()
  %hired = load i32, ptr @hired
  br label %count
count:
  %gone = phi i32 [ 0, %announce ], [ %more, %wait ]
  %all_gone = icmp eq i32 %gone, %hired
  br i1 %all_gone, label %done, label %wait
wait:
  %handle.at = getelementptr ptr, ptr @workers, i32 %gone
  %handle = load ptr, ptr %handle.at
  call i32 @pthread_join(ptr %handle, ptr null)
  %more = add i32 %gone, 1
  br label %count
done:
  ret void
}
