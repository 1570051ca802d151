"""Building C for the host and for two emulated boards, and running it. The tests use this too."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent / "workers"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
QEMU = ["-nographic", "-monitor", "none", "-serial", "none", "-semihosting", "-icount", "shift=0"]


@dataclass(frozen=True)
class Board:
    compiler: str
    flags: list[str]
    linking: list[str]
    emulator: list[str]

    def compile(self, source: Path, *flags: str) -> Path:
        built = source.with_suffix(f".{self.compiler}.o")
        subprocess.run([self.compiler, "-O2", *self.flags, *flags, "-c", source, "-o", built], check=True)
        return built

    def link(self, *objects: Path) -> Path:
        program = objects[0].with_suffix(".elf")
        subprocess.run([self.compiler, *self.flags, *objects, *self.linking, "-lm", "-o", program], check=True)
        return program

    def run(self, *objects: Path) -> subprocess.CompletedProcess[str]:
        command = [*self.emulator, self.link(*objects)]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300)

    def flash(self, program: Path) -> int:
        sizes = subprocess.check_output([self.compiler.replace("gcc", "size"), program], text=True)
        return sum(map(int, sizes.splitlines()[1].split()[:2]))


BOARDS = {
    "host": Board("gcc", ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], [], []),
    "Cortex-M4": Board(
        "arm-none-eabi-gcc",
        ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
        ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", str(HERE / "cortex_m4.c")],
        ["qemu-system-arm", "-M", "mps2-an386", *QEMU, "-kernel"],
    ),
    "RISC-V": Board(
        "riscv64-unknown-elf-gcc",
        ["--specs=picolibc.specs", "-march=rv32imac", "-mabi=ilp32"],
        [
            "--oslib=semihost",
            "--crt0=semihost",
            "-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x400000",
            "-Wl,--defsym=__ram=0x80400000,--defsym=__ram_size=0x400000,--defsym=__stack_size=0x100000",
        ],
        ["qemu-system-riscv32", "-M", "virt", "-bios", "none", *QEMU, "-kernel"],
    ),
}
