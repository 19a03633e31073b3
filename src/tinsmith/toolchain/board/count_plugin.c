/* A plugin for QEMU's user mode, built for the host, that counts the guest's instructions.
 *
 * The guest asks for a reading with any system call whose first argument is COUNT_DESCRIPTOR. The
 * count so far then goes to the file "counts", as a 64-bit word. A block is counted as it starts,
 * and a system call ends its block, so each reading is exact.
 *
 * Distributions ship no header for plugins, so this declares the few functions that it needs.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

struct block;
typedef void on_translation(uint64_t plugin, struct block *block);
typedef void on_execution(unsigned cpu, void *data);
typedef void on_system_call(uint64_t plugin, unsigned cpu, int64_t number, uint64_t first);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translation *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, on_execution *, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_system_call *callback);
size_t qemu_plugin_tb_n_insns(const struct block *block);

int qemu_plugin_version = INTERFACE_VERSION;

static uint64_t count;
static FILE *counts;

static void add_block(unsigned cpu, void *length)
{
    (void)cpu;
    count += (uintptr_t)length;
}

static void watch_block(uint64_t plugin, struct block *block)
{
    (void)plugin;
    void *length = (void *)(uintptr_t)qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, add_block, 0, length);
}

static void take_reading(uint64_t plugin, unsigned cpu, int64_t number, uint64_t first)
{
    (void)plugin, (void)cpu, (void)number;
    if (first == COUNT_DESCRIPTOR) {
        fwrite(&count, sizeof count, 1, counts);
        fflush(counts);
    }
}

int qemu_plugin_install(uint64_t plugin, const void *system, int argc, char **argv)
{
    (void)system, (void)argc, (void)argv;
    counts = fopen("counts", "wb");
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, watch_block);
    qemu_plugin_register_vcpu_syscall_cb(plugin, take_reading);
    return counts == NULL;
}
