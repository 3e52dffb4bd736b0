"""Building and running a model's self-test as other platforms do."""

import re
import subprocess
from unittest import mock

import numpy as np

from export.backends.c.self_test import self_test
from export.backends.c.sources import c_sources
from export.backends.compiled.samples import StoredSamples
from qship.formats.compiled import Compiled, manifest_comment
from qship.formats.contract import Contract, Port
from qship.formats.signature import TensorSpec
from qship.runtimes import cortex_m4
from qship.runtimes.toolchain import OUTPUT, zig_clang
from tests.compiled.support import contract_of, joined, program, run_cleanly

SOURCES = ["net.c", "self_test/net_self_test.c"]
_CORE = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
_ON_CORTEX = """
#include "net.c"
#include "self_test/net_self_test.c"
#ifdef __cplusplus
extern "C" {
#endif
uintptr_t __stack_chk_guard = 0x12345678;
#define HOOK __attribute__((no_instrument_function, used)) void
#define CLOBBER __asm__ volatile("movs r0, #0; movs r1, #0; movs r2, #0" ::: "r0", "r1", "r2", "cc")
HOOK __stack_chk_fail(void) { __builtin_trap(); }
HOOK __chk_fail(void) { __builtin_trap(); }
HOOK __cyg_profile_func_enter(void *a, void *b) { (void)a, (void)b; CLOBBER; }
HOOK __cyg_profile_func_exit(void *a, void *b) { (void)a, (void)b; CLOBBER; }
HOOK net_check(void *arena, const int32_t *zero, int32_t *wrong) { *wrong = *zero + net_self_test(arena); }
#ifdef __cplusplus
}
#endif
"""
_ON_AVR = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <stdalign.h>
#include <stdlib.h>
#include "net.h"
alignas(16) static uint8_t arena[NET_ARENA_SIZE + 1];
static void say(const char *text) {
  for (; *text; text++) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = *text;
  }
}
int main(void) {
  char digits[8];
  UCSR0B = _BV(TXEN0);
  itoa(net_self_test(arena), digits, 10);
  say("wrong="), say(digits), say("\\n");
  cli();
  sleep_mode();
}
"""


def write_model(folder, cases, calls=1):
    """Its self-test holds what the cases expect, which comes from other runtimes and not from our code."""
    graph = joined(case.graph for case in cases)
    inputs = [x[:calls] for case in cases for x in case.inputs]
    outputs = [x[:calls] for case in cases for x in case.expected]
    tolerances = [_tolerance(x[:calls], case.tolerance) for case in cases for x in case.expected]
    contract = contract_of(graph)
    files = dict(c_sources(graph, contract, "net").files)
    files[SOURCES[1]] = self_test("net", contract, [StoredSamples([], inputs, outputs, tolerances)]).encode()
    (folder / "self_test").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def _tolerance(wanted, share):
    if wanted.dtype.kind != "f":
        return int(share)
    return share * float(np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0))


def wrong_on_host(folder, command):
    compiler, *flags = command.split()
    run_cleanly([program(compiler), *flags, *SOURCES, "-lm", "-o", "check"], cwd=folder)
    printed = subprocess.run([folder / "check"], capture_output=True, check=False).stdout
    return int(re.search(rb"(\d+) values are wrong", printed)[1])


def wrong_on_avr(folder, flags):
    """An ATmega1284P has a 16-bit int, and 16 KB of RAM for the constants and the arena."""
    (folder / "main.c").write_text(_ON_AVR)
    command = [program("avr-gcc"), "-mmcu=atmega1284p", "-DQSHIP_NO_MAIN", *flags.split()]
    run_cleanly([*command, "main.c", *SOURCES, "-lm", "-o", "check.elf"], cwd=folder)
    simulating = [program("simavr"), "-m", "atmega1284p", "-f", "16000000", "check.elf"]
    done = subprocess.run(simulating, cwd=folder, capture_output=True, timeout=120, check=True)
    return int(re.search(rb"wrong=(\d+)", done.stdout + done.stderr)[1])


def wrong_on_cortex(folder, command):
    compiler, *flags = command.split()
    gcc = [program("arm-none-eabi-gcc"), *_CORE]
    start = gcc if compiler == "gcc" else [*zig_clang("thumbv7em-none-eabihf", "arm-linux-musl"), *_CORE]
    (folder / "main.c").write_text(_ON_CORTEX)
    run_cleanly([*start, *flags, "-DQSHIP_NO_MAIN", "-c", "main.c"], cwd=folder)
    linking = ["-nostartfiles", "main.o", "-lm", "-T", "layout.ld", "-Wl,--entry=net_check", "-o", OUTPUT]
    files = {name: (folder / name).read_bytes() for name in ("main.o", "net.h")}
    ports = [(Port(TensorSpec(name, (1,), "int32")),) for name in ("zero", "wrong")]
    contract = Contract(*ports, "fp32")
    arena = re.search(rb"#define NET_ARENA_SIZE.*\n", files["net.h"])[0]
    counts = b"/* in_zero: */\n#define NET_IN_ZERO_COUNT 1\n/* out_wrong: */\n#define NET_OUT_WRONG_COUNT 1\n"
    header = arena + counts + manifest_comment(contract, name="net").encode()
    model, signature = Compiled("c", {"net.c": b"", "net.h": header}), contract.stored
    build = cortex_m4.build
    with mock.patch.object(cortex_m4, "build", lambda own, *_: build(own | files, [*gcc, *linking])):
        core = cortex_m4.CortexM4(model.zip(), signature)
    return core.run([np.zeros((1, 1), np.int32)])[0][0].item()
