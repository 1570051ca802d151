/* Starts QEMU's mps2-an386: a stack, the floating-point unit, and then the C library. */
extern void _start(void);

static void reset(void) {
    *(volatile unsigned *)0xE000ED88 |= 0xFu << 20;
    _start();
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20400000, (void *)reset};
