; Heap memory for kernels' intermediate tensors, kept from one call to the next.
;
; `free` hands large blocks back to the system, and faulting their pages in again can take ten
; times as long as the kernel. So released blocks wait in a list, the most recent first.
; A thread that finds the list in use goes to the C library rather than wait.

%Block = type { ptr, i64 }  ; the next in the list, and the size of the memory that follows

@waiting = internal global ptr null
@in_use = internal global i32 0  ; a lock: whoever exchanges its 0 for a 1 has the list

declare ptr @malloc(i64)
declare void @free(ptr)

;   if nobody else has the list:
;       for block in waiting:                                            search
;           if size <= block.size <= 2 * size: unlink it, and return it  compare, take
;   return malloc(header + size), with its size noted in the header      new
define ptr @irlab.allocate(i64 %size) nounwind {
entry:
  %was_in_use = atomicrmw xchg ptr @in_use, i32 1 acquire
  %ours = icmp eq i32 %was_in_use, 0
  br i1 %ours, label %search, label %new
search:
  %link = phi ptr [ @waiting, %entry ], [ %block, %compare ]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %none, label %compare
; A block fits if it is from one to two times the size.
compare:
  %room.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %room = load i64, ptr %room.at
  %spare = sub i64 %room, %size
  %fits = icmp ule i64 %spare, %size  ; unsigned, so too little room is a huge number
  br i1 %fits, label %take, label %search
take:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  store atomic i32 0, ptr @in_use release, align 4
  br label %found
none:
  store atomic i32 0, ptr @in_use release, align 4
  br label %new
new:
  %with_header = add i64 %size, 16  ; the size of a %Block
  %fresh = call ptr @malloc(i64 %with_header)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %measure
refuse:
  ret ptr null
measure:
  %size.at = getelementptr %Block, ptr %fresh, i64 0, i32 1
  store i64 %size, ptr %size.at
  br label %found
found:
  %chosen = phi ptr [ %block, %take ], [ %fresh, %measure ]
  %memory = getelementptr %Block, ptr %chosen, i64 1
  ret ptr %memory
}

;   if somebody else has the list: return free(block)                    claim
;   put the block first in the list                                      push
;   free each block that no longer fits the budget                       trim
define void @irlab.release(ptr %memory) nounwind {
entry:
  %nothing = icmp eq ptr %memory, null
  br i1 %nothing, label %done, label %claim
claim:
  %released = getelementptr %Block, ptr %memory, i64 -1
  %was_in_use = atomicrmw xchg ptr @in_use, i32 1 acquire
  %ours = icmp eq i32 %was_in_use, 0
  br i1 %ours, label %push, label %give_up
give_up:
  call void @free(ptr %released)
  br label %done
push:
  %first = load ptr, ptr @waiting
  store ptr %first, ptr %released
  store ptr %released, ptr @waiting
  br label %trim
; Keep 32 MiB at most. Counting 256 KiB at least for a block keeps the list short.
trim:
  %link = phi ptr [ @waiting, %push ], [ %block, %weigh ], [ %link, %drop ]
  %budget = phi i64 [ u0x2000000, %push ], [ %left, %weigh ], [ %budget, %drop ]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %trimmed, label %weigh
weigh:
  %size.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %size = load i64, ptr %size.at
  %weight = call i64 @llvm.umax.i64(i64 %size, i64 u0x40000)
  %left = sub i64 %budget, %weight
  %kept = icmp sge i64 %left, 0
  br i1 %kept, label %trim, label %drop
drop:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @free(ptr %block)
  br label %trim
trimmed:
  store atomic i32 0, ptr @in_use release, align 4
  br label %done
done:
  ret void
}
