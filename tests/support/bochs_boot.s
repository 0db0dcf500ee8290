# The whole firmware of the machine in bochs_machine.py. It enters long mode, and then for ever:
# stops in the debugger, reads a job from the disk, and runs the job's tasks.

.set ROM, 0xF0000
.set TABLES, 0x1000             # three levels, which map the first GiB onto itself
.set IDT, 0x4000
.set STACK, 0x200000            # grows down to the hole at 1 MiB
.set JOB, 0x200000              # where the disk's contents go
.set SHARED, 0x5000             # a copy of the job's header, which every address space has
# The header's words. The last four are the outcome.
.set SECTORS, 0
.set PAGE_TABLES, 8
.set KERNEL, 16
.set WORDS, 24
.set BUFFERS, 32
.set TASKS, 40
.set SCRATCH, 48
.set STATUS, 56
.set EXCEPTION, 64
.set FAULT_ADDRESS, 72
.set FAULT_INSTRUCTION, 80
.set HEADER_WORDS, 11

.code16
start:
    cli
    cld
    movl $TABLES + 0x1003, TABLES
    movl $TABLES + 0x2003, TABLES + 0x1000
    mov $TABLES + 0x2000, %di
    mov $0x83, %eax             # present, writable, 2 MiB
1:  mov %eax, (%di)
    add $0x200000, %eax
    add $8, %di
    cmp $TABLES + 0x3000, %di
    jne 1b
    mov $TABLES, %eax
    mov %eax, %cr3
    mov $0x40620, %eax          # PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
    mov %eax, %cr4
    mov $0xC0000080, %ecx       # EFER
    rdmsr
    or $0x100, %eax             # long mode
    wrmsr
    lgdtl %cs:gdt_register - start
    mov $0x80010023, %eax       # paging, write protection, NE, MP, protected mode
    mov %eax, %cr0
    ljmpl $8, $ROM + long_mode - start

.code64
long_mode:
    mov $0xD, %eax              # which registers this CPU has
    xor %ecx, %ecx
    cpuid
    xor %ecx, %ecx
    xor %edx, %edx
    and $0xE7, %eax             # x87, SSE, AVX, masks, and both parts of the zmm registers
    xsetbv
    mov $IDT, %edi
    mov $handlers - start, %eax
1:  mov %ax, (%rdi)
    movw $8, 2(%rdi)
    movl $ROM + 0x8E00, 4(%rdi) # an interrupt gate
    add $8, %eax
    add $16, %edi
    cmp $IDT + 32 * 16, %edi
    jne 1b
    lidt idt_register(%rip)

next_job:
    mov $STACK, %esp
    xchg %bx, %bx               # Bochs's magic breakpoint
    mov $JOB, %edi
    xor %ebx, %ebx
1:  call read_sector
    inc %ebx
    cmp JOB + SECTORS, %ebx
    jb 1b
    mov $JOB, %esi
    mov $SHARED, %edi
    mov $HEADER_WORDS, %ecx
    rep movsq
    mov SHARED + PAGE_TABLES, %rax
    mov %rax, %cr3
    xor %ebx, %ebx
1:  cmp SHARED + TASKS, %rbx
    jae finish
    mov SHARED + WORDS, %rdi
    mov SHARED + BUFFERS, %rsi
    mov %rbx, %rdx
    mov SHARED + SCRATCH, %rcx
    call *SHARED + KERNEL
    inc %rbx
    mov %eax, SHARED + STATUS
    test %eax, %eax
    jz 1b
finish:
    mov $TABLES, %eax
    mov %rax, %cr3
    mov $SHARED, %esi
    mov $JOB, %edi
    mov $HEADER_WORDS, %ecx
    rep movsq
    jmp next_job

# Reads sector %ebx of the first ATA disk to %rdi, and advances %rdi.
read_sector:
    mov $0x1F2, %dx
    mov $1, %al                 # how many
    out %al, %dx
    lea 0xE0000000 - (1 << 32)(%rbx), %eax  # by linear block address
    .rept 4
    inc %dx
    out %al, %dx
    shr $8, %eax
    .endr
    inc %dx
    mov $0x20, %al              # READ SECTORS
    out %al, %dx
1:  in %dx, %al
    and $0x88, %al
    cmp $0x08, %al              # not busy, and has data
    jne 1b
    mov $0x1F0, %dx
    mov $128, %ecx
    rep insl
    ret

.balign 8
handlers:
    .set vector, 0
    .rept 32
    mov $vector + 1, %al
    jmp fault
    .balign 8
    .set vector, vector + 1
    .endr
fault:
    mov %al, SHARED + EXCEPTION
    mov %cr2, %rax
    mov %rax, SHARED + FAULT_ADDRESS
    or $8, %rsp                 # past the error code, if there is one
    popq SHARED + FAULT_INSTRUCTION
    jmp finish

.balign 8
gdt:
    .quad 0, 0x00209B0000000000 # 64-bit code
gdt_register:
    .word 15
    .long ROM + gdt - start
idt_register:
    .word 32 * 16 - 1
    .quad IDT

.code16
.org 0xFFF0                     # the CPU starts here
    ljmp $ROM >> 4, $0
.org 0x10000
