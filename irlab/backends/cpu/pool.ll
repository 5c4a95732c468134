; The threads behind parallel loops. They start with the first such loop, and stay for the next.
;
; One loop has the pool at a time; a nested or concurrent one runs on its caller's thread. The
; caller always works too, and never waits for a worker that has yet to wake up.
;
; The functions named @system.* are in pool_posix.ll and pool_windows.ll.

declare ptr @getenv(ptr)
declare i32 @atoi(ptr)

@variable = private constant [18 x i8] c"IRLAB_NUM_THREADS\00"
; How many threads share a loop, the caller included. If 0, that is found out on first use.
@irlab.threads = global i32 0
; The workers that were started, and whether they have been told to end.
@workers = internal global [256 x ptr] zeroinitializer
@hired = internal global i32 0
@dismissed = internal global i32 0

; Process ids: of the one that is running a loop, and of the one that started the workers.
; A child of fork has another id, so it ignores its parent's claim, and starts workers of its own.
@holder = internal global i32 0, align 64
@starter = internal global i32 0

; The loop in progress. Workers may join it while it is open.
@task = internal global ptr null
@closure = internal global ptr null
@stop = internal global i64 0
@next = internal global i64 0, align 64  ; the first iteration not yet claimed, starting a cache line
@status = internal global i32 0  ; the first failure
@open = internal global i32 0
@joined = internal global i32 0  ; how many workers are in it

; Counts loops. Idle workers watch it for a while, and then sleep.
@generation = internal global i32 0, align 64
@sleepers = internal global i32 0

; Run task(closure, first, last) over pieces of [start, stop). Returns 0, or a task's failure.
;
;   if another loop has the pool: return task(closure, start, stop)      alone
;   if this process has no workers yet: start_workers()                  launch
;   describe the loop, open it, and count a new generation               post
;   wake any sleepers, and take_pieces() along with them                 wake, work
;   close the loop, and wait until all who joined have left              wait
define i32 @irlab.parallel_for(ptr %task, ptr %closure, i64 %start, i64 %stop) nounwind {
entry:
  %me = call i32 @system.process_id()
  %holder = atomicrmw xchg ptr @holder, i32 %me acquire
  %taken = icmp eq i32 %holder, %me
  br i1 %taken, label %alone, label %claimed
alone:
  %result = call i32 %task(ptr %closure, i64 %start, i64 %stop)
  ret i32 %result
claimed:
  %starter = load i32, ptr @starter
  %started = icmp eq i32 %starter, %me
  br i1 %started, label %post, label %launch
launch:
  store i32 %me, ptr @starter
  call void @start_workers()
  br label %post
post:
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i64 %stop, ptr @stop
  store i64 %start, ptr @next
  store i32 0, ptr @status
  store atomic i32 1, ptr @open release, align 4
  atomicrmw add ptr @generation, i32 1 seq_cst
  %sleepers = load atomic i32, ptr @sleepers seq_cst, align 4
  %all_awake = icmp eq i32 %sleepers, 0
  br i1 %all_awake, label %work, label %wake
wake:
  call void @wake_workers()
  br label %work
work:
  call void @take_pieces()
  store atomic i32 0, ptr @open seq_cst, align 4
  br label %wait
wait:
  %waited = phi i64 [ 0, %work ], [ %longer, %linger ]
  %joined = load atomic i32, ptr @joined seq_cst, align 4
  %all_left = icmp eq i32 %joined, 0
  br i1 %all_left, label %done, label %linger
linger:
  %longer = call i64 @idle(i64 %waited)
  br label %wait
done:
  %status = load i32, ptr @status
  store atomic i32 0, ptr @holder release, align 4
  ret i32 %status
}

; Each piece is a share of what is left: large ones first, small ones to even out the finish.
;
;   while (first := next) < stop:                                        look
;       last = first + max((stop - first) / (2 * threads), 1)            claim
;       if next is still first, set it to last, and
;           if task(closure, first, last) fails:                         run
;               keep the first failure, and leave no pieces for others   fail
define internal void @take_pieces() nounwind noinline {
entry:
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %stop = load i64, ptr @stop
  %threads = load i32, ptr @irlab.threads
  %wide = zext i32 %threads to i64
  %shares = mul i64 %wide, 2
  br label %look
look:
  %first = load atomic i64, ptr @next monotonic, align 8
  %any = icmp slt i64 %first, %stop
  br i1 %any, label %claim, label %done
claim:
  %left = sub i64 %stop, %first
  %share = udiv i64 %left, %shares
  %count = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %last = add i64 %first, %count
  %outcome = cmpxchg ptr @next, i64 %first, i64 %last monotonic monotonic
  %mine = extractvalue { i64, i1 } %outcome, 1
  br i1 %mine, label %run, label %look
run:
  %status = call i32 %task(ptr %closure, i64 %first, i64 %last)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %look, label %fail
fail:
  cmpxchg ptr @status, i32 0, i32 %status monotonic monotonic
  store atomic i64 %stop, ptr @next monotonic, align 8
  br label %done
done:
  ret void
}

; One turn of a busy wait: spin at first, then let others have the core. Returns turns + 1.
define internal i64 @idle(i64 %turns) nounwind {
entry:
  %more = add i64 %turns, 1
  %early = icmp ult i64 %turns, 2000
  br i1 %early, label %done, label %yield
yield:
  call void @system.yield()
  br label %done
done:
  ret i64 %more
}

;   until dismissed:                                                     join
;       joined += 1; if the loop is open: take_pieces(); joined -= 1     enter, work, leave
;       spin for a while, watching for a new generation                  watch
;       if none comes: sleep until one does                              lie_down
;
; A worker raises @joined before it reads @open, and the caller clears @open before it reads
; @joined. `seq_cst` keeps both orders, so one of the two always sees the other.
define internal ptr @worker(ptr %unused) nounwind {
entry:
  br label %join
join:
  %seen = load atomic i32, ptr @generation seq_cst, align 4
  %dismissed = load atomic i32, ptr @dismissed seq_cst, align 4
  %is_wanted = icmp eq i32 %dismissed, 0
  br i1 %is_wanted, label %enter, label %retire
retire:
  ret ptr null
enter:
  atomicrmw add ptr @joined, i32 1 seq_cst
  %open = load atomic i32, ptr @open seq_cst, align 4
  %is_open = icmp ne i32 %open, 0
  br i1 %is_open, label %work, label %leave
work:
  call void @take_pieces()
  br label %leave
leave:
  atomicrmw sub ptr @joined, i32 1 seq_cst
  br label %watch
watch:
  %waited = phi i64 [ 0, %leave ], [ %longer, %linger ]
  %now = load atomic i32, ptr @generation monotonic, align 4
  %news = icmp ne i32 %now, %seen
  br i1 %news, label %join, label %linger
linger:
  %longer = call i64 @idle(i64 %waited)
  %patient = icmp ult i64 %longer, 3000
  br i1 %patient, label %watch, label %lie_down
lie_down:
  call void @system.lock()
  atomicrmw add ptr @sleepers, i32 1 seq_cst
  br label %listen
listen:
  %latest = load atomic i32, ptr @generation seq_cst, align 4
  %quiet = icmp eq i32 %latest, %seen
  br i1 %quiet, label %sleep, label %get_up
sleep:
  call void @system.sleep()
  br label %listen
get_up:
  atomicrmw sub ptr @sleepers, i32 1 seq_cst
  call void @system.unlock()
  br label %join
}

; Taking the lock waits for any worker that has decided to sleep, but is not yet asleep.
define internal void @wake_workers() nounwind {
  call void @system.lock()
  call void @system.unlock()
  call void @system.wake_all()
  ret void
}

; If a thread cannot be made, the others do its share.
define internal void @start_workers() nounwind noinline {
entry:
  store i32 0, ptr @open
  store i32 0, ptr @joined
  store i32 0, ptr @sleepers
  store i32 0, ptr @dismissed
  call void @system.prepare()
  %threads = call i32 @thread_count()
  store i32 %threads, ptr @irlab.threads
  %wanted = sub i32 %threads, 1
  br label %count
count:
  %hired = phi i32 [ 0, %entry ], [ %more, %create ]
  %enough = icmp sge i32 %hired, %wanted
  br i1 %enough, label %done, label %create
create:
  %handle.at = getelementptr ptr, ptr @workers, i32 %hired
  %started = call i1 @system.start_thread(ptr %handle.at, ptr @worker)
  %more = add i32 %hired, 1
  br i1 %started, label %count, label %done
done:
  store i32 %hired, ptr @hired
  ret void
}

; IRLAB_NUM_THREADS if it is a positive number, else a thread per processor; at most 256.
define internal i32 @thread_count() nounwind {
entry:
  %text = call ptr @getenv(ptr @variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %preset, label %parse
parse:
  %asked = call i32 @atoi(ptr %text)
  %sensible = icmp sgt i32 %asked, 0
  br i1 %sensible, label %done, label %preset
preset:
  %known = load i32, ptr @irlab.threads
  %is_known = icmp sgt i32 %known, 0
  br i1 %is_known, label %done, label %ask
ask:
  %online = call i32 @system.processors()
  br label %done
done:
  %wanted = phi i32 [ %asked, %parse ], [ %known, %preset ], [ %online, %ask ]
  %some = call i32 @llvm.smax.i32(i32 %wanted, i32 1)
  %count = call i32 @llvm.smin.i32(i32 %some, i32 256)
  ret i32 %count
}
