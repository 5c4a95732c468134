; Heap memory for kernels' intermediate tensors, kept from one call to the next.
;
; `free` hands large blocks back to the system, and faulting their pages in again can take ten
; times as long as the kernel. So each kernel has a list, in which the blocks it releases wait.
; A new block replaces a waiting one, so a kernel never has more than it has used at one time.

%Block = type {  ; the memory follows it
  ptr,           ; 0 the next in the list
  i64,           ; 1 the size of the memory
  ptr            ; 2 the list that it goes back to, or null
}

; One lock for all the lists: whoever exchanges its 0 for a 1 has them. Each change to a list is a
; single store, so a child of fork finds them sound, and need only clear this.
@irlab.scratch_lock = global i32 0

declare ptr @malloc(i64)
declare void @free(ptr)

; The lock is held for nanoseconds. If it does not come, its holder has lost its core.
define internal i1 @try_to_lock() nounwind {
entry:
  br label %try
try:
  %tries = phi i32 [ 1, %entry ], [ %more, %try ]
  %was_held = atomicrmw xchg ptr @irlab.scratch_lock, i32 1 acquire
  %ours = icmp eq i32 %was_held, 0
  %more = add i32 %tries, 1
  %tired = icmp eq i32 %tries, 256
  %stop = or i1 %ours, %tired
  br i1 %stop, label %done, label %try
done:
  ret i1 %ours
}

define internal void @unlock() nounwind {
  store atomic i32 0, ptr @irlab.scratch_lock release, align 4
  ret void
}

; Unlink the block that suits `size` best, and return it; or null, if the list is empty.
;
;   for block in list:                                                   search
;       spare = block.size - size, unsigned: too little room is huge     compare
;       keep the block with the least spare, and stop if that is <= size
define internal ptr @take_best(ptr %list, i64 %size) nounwind {
entry:
  br label %search
search:
  %link = phi ptr [ %list, %entry ], [ %block, %compare ]
  %best = phi ptr [ %list, %entry ], [ %better, %compare ]
  %least = phi i64 [ -1, %entry ], [ %less, %compare ]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  %is_snug = icmp ule i64 %least, %size
  %stop = or i1 %at_end, %is_snug
  br i1 %stop, label %chosen, label %compare
compare:
  %room.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %room = load i64, ptr %room.at
  %spare = sub i64 %room, %size
  %is_better = icmp ult i64 %spare, %least
  %better = select i1 %is_better, ptr %link, ptr %best
  %less = select i1 %is_better, i64 %spare, i64 %least
  br label %search
chosen:
  %taken = load ptr, ptr %best
  %is_empty = icmp eq ptr %taken, null
  br i1 %is_empty, label %done, label %unlink
unlink:
  %next = load ptr, ptr %taken
  store ptr %next, ptr %best
  br label %done
done:
  ret ptr %taken
}

;   if the lock comes:                                                   take
;       if the best waiting block is large enough: return it             measure
;       free it                                                          replace
;   return malloc(header + size); without the lock, it joins no list     new
define ptr @irlab.allocate(ptr %list, i64 %size) nounwind {
entry:
  %ours = call i1 @try_to_lock()
  br i1 %ours, label %take, label %new
take:
  %block = call ptr @take_best(ptr %list, i64 %size)
  call void @unlock()
  %none = icmp eq ptr %block, null
  br i1 %none, label %new, label %measure
measure:
  %room.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %room = load i64, ptr %room.at
  %fits = icmp uge i64 %room, %size
  br i1 %fits, label %found, label %replace
replace:
  call void @free(ptr %block)
  br label %new
new:
  %with_header = add i64 %size, 24  ; the size of a %Block
  %fresh = call ptr @malloc(i64 %with_header)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %describe
refuse:
  ret ptr null
describe:
  %size.at = getelementptr %Block, ptr %fresh, i64 0, i32 1
  store i64 %size, ptr %size.at
  %home = select i1 %ours, ptr %list, ptr null
  %home.at = getelementptr %Block, ptr %fresh, i64 0, i32 2
  store ptr %home, ptr %home.at
  br label %found
found:
  %chosen = phi ptr [ %block, %measure ], [ %fresh, %describe ]
  %memory = getelementptr %Block, ptr %chosen, i64 1
  ret ptr %memory
}

;   if the block has a list, and the lock comes: put it first there      claim, push
;   otherwise: free(block)                                               give_up
define void @irlab.release(ptr %memory) nounwind {
entry:
  %nothing = icmp eq ptr %memory, null
  br i1 %nothing, label %done, label %look
look:
  %block = getelementptr %Block, ptr %memory, i64 -1
  %home.at = getelementptr %Block, ptr %block, i64 0, i32 2
  %list = load ptr, ptr %home.at
  %is_homeless = icmp eq ptr %list, null
  br i1 %is_homeless, label %give_up, label %claim
claim:
  %ours = call i1 @try_to_lock()
  br i1 %ours, label %push, label %give_up
push:
  %first = load ptr, ptr %list
  store ptr %first, ptr %block
  store atomic ptr %block, ptr %list release, align 8
  call void @unlock()
  br label %done
give_up:
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

; Free every block that waits in `list`. A call in progress keeps those that it is using.
define void @irlab.empty(ptr %list) nounwind {
entry:
  br label %claim
claim:
  %ours = call i1 @try_to_lock()
  br i1 %ours, label %take, label %claim
take:
  %first = load ptr, ptr %list
  store ptr null, ptr %list
  call void @unlock()
  br label %look
look:
  %block = phi ptr [ %first, %take ], [ %next, %drop ]
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %done, label %drop
drop:
  %next = load ptr, ptr %block
  call void @free(ptr %block)
  br label %look
done:
  ret void
}
