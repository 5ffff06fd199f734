# What Rust's standard library expects of Microsoft's C runtime, and MinGW's lacks.
.intel_syntax noprefix

# Touches each page of a frame of rax bytes, and keeps every register.
.text
.globl __chkstk, ___chkstk_ms
__chkstk:
___chkstk_ms:
    push rcx
    push rax
    lea rcx, [rsp + 24]
.Lnext:
    sub rcx, 4096
    test [rcx], eax
    sub rax, 4096
    jg .Lnext
    pop rax
    pop rcx
    ret

.data
.globl _fltused, "??_7type_info@@6B@"
_fltused:
"??_7type_info@@6B@":
    .quad 0
