#include "collectors/cuda/deep_bind.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sanitizer.h"

static void *open_plainly(const char *path, int flags)
{
    return dlopen(path, flags & ~RTLD_DEEPBIND);
}

/* The loader has already made the addresses among these values absolute. 0 if there is none. */
static uintptr_t dynamic_value(const Elf64_Dyn *entry, Elf64_Sxword tag)
{
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void redirect_slots(uintptr_t base, const Elf64_Dyn *dynamic, Elf64_Sxword table_tag,
                           Elf64_Sxword size_tag)
{
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(dynamic, DT_SYMTAB);
    const char *names = (const char *)dynamic_value(dynamic, DT_STRTAB);
    const Elf64_Rela *table = (const Elf64_Rela *)dynamic_value(dynamic, table_tag);
    if ((uintptr_t)symbols <= base || (uintptr_t)names <= base || (uintptr_t)table <= base)
        return;
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < dynamic_value(dynamic, size_tag) / sizeof *table; i++) {
        if (strcmp(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name, "dlopen") != 0)
            continue;
        uintptr_t slot = base + table[i].r_offset;
        if (mprotect((void *)(slot & -page_size), page_size, PROT_READ | PROT_WRITE) == 0)
            *(__typeof__(open_plainly) **)slot = open_plainly;
    }
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    const char *file = strrchr(object->dlpi_name, '/');
    if (!file || !strstr(file, "libcupti"))
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const Elf64_Dyn *dynamic = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        redirect_slots(object->dlpi_addr, dynamic, DT_JMPREL, DT_PLTRELSZ);
        redirect_slots(object->dlpi_addr, dynamic, DT_RELA, DT_RELASZ);
    }
    return 0;
}

static void disarm(void)
{
    if (sanitizer_is_present())
        dl_iterate_phdr(visit_object, NULL);
}

void deep_bind_disarm(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, disarm);
}
