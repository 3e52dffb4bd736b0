/* A plugin of QEMU that counts instructions. Whenever the program reaches MARK, it adds the count to counts.txt.
 * Distributions ship no header for plugins, so the few functions that it needs are declared here. */
#include <stdint.h>
#include <stdio.h>

struct block;
typedef void on_running(unsigned core, void *given);
typedef void on_translating(uint64_t plugin, struct block *block);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translating *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, on_running *callback, int flags, void *given);
size_t qemu_plugin_tb_n_insns(const struct block *block);
uint64_t qemu_plugin_tb_vaddr(const struct block *block);

int qemu_plugin_version = VERSION;
static unsigned long long count;
static FILE *counts;

static void add(unsigned core, void *length) { count += (uintptr_t)length; }

static void note(unsigned core, void *nothing) {
  fprintf(counts, "%llu\n", count);
  fflush(counts);
}

static void watch(uint64_t plugin, struct block *block) {
  on_running *callback = qemu_plugin_tb_vaddr(block) == MARK ? note : add;
  qemu_plugin_register_vcpu_tb_exec_cb(block, callback, 0, (void *)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t plugin, const void *info, int argc, char **argv) {
  counts = fopen("counts.txt", "w");
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, watch);
  return !counts;
}
