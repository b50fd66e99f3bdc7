/* Modules and functions. Images are never read: a function is its name. */
#include <fnmatch.h>
#include <search.h>

#include "driver/driver.h"

enum {
    LOADING_NS = 20000
};

/* Trees of names, which records point to for ever, and of functions by their host stub. */
static void *names, *by_host_function;

static int module_compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static int module_compare_stubs(const void *left, const void *right)
{
    uintptr_t first = (uintptr_t)((const struct CUfunc_st *)left)->host_function;
    uintptr_t second = (uintptr_t)((const struct CUfunc_st *)right)->host_function;
    return (first > second) - (first < second);
}

static const char *module_intern(const char *name)
{
    char **found = tfind(name, &names, module_compare_names);
    return *(found ? found : (char **)tsearch(strdup(name), &names, module_compare_names));
}

const char *sim_intern(const char *name)
{
    model_lock();
    name = module_intern(name);
    model_unlock();
    return name;
}

static void module_notify(CUmodule module, CUpti_CallbackId id)
{
    CUpti_ModuleResourceData data = {.moduleId = module->object.id};
    call_notify_resource(id, sim_context_current(), NULL, &data);
}

static void module_spend_loading_time(CUpti_ActivityOverheadKind kind)
{
    if (sim_controls.overhead) {
        uint64_t start_ns = sim_now_ns();
        model_wait_until(start_ns + LOADING_NS);
        call_record_overhead(kind, start_ns);
    }
}

CUresult module_load(CUmodule *out, const void *image)
{
    if (!out || !image) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    module_spend_loading_time(CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER);
    *out = object_new(OBJECT_MODULE, sizeof **out);
    (*out)->is_loaded = true;
    module_notify(*out, CUPTI_CBID_RESOURCE_MODULE_LOADED);
    return CUDA_SUCCESS;
}

CUresult module_unload(CUmodule module)
{
    if (module->is_loaded) {
        module_notify(module, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
    }
    for (CUfunction function = NULL; (function = object_next(OBJECT_FUNCTION, function));) {
        if (function->module == module) {
            tdelete(function, &by_host_function, module_compare_stubs);
            object_free(function->kernel);
            object_free(function);
        }
    }
    return object_free(module);
}

static CUfunction module_add_function(CUmodule module, const char *name)
{
    CUfunction function = object_new(OBJECT_FUNCTION, sizeof *function);
    function->kernel = object_new(OBJECT_KERNEL, sizeof *function->kernel);
    function->kernel->function = function;
    function->module = module;
    function->name = module_intern(name);
    function->hangs = sim_controls.hang && fnmatch(sim_controls.hang, name, 0) == 0;
    function->attributes[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024;
    function->attributes[CU_FUNC_ATTRIBUTE_NUM_REGS] = REGISTERS_PER_THREAD;
    function->attributes[CU_FUNC_ATTRIBUTE_PTX_VERSION] =
        module->ptx_version ? module->ptx_version : 90;
    function->attributes[CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 90;
    function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 49152;
    function->attributes[CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = -1;
    return function;
}

CUresult module_get_function(CUfunction *out, CUmodule module, const char *name)
{
    if (!name) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const char *interned = module_intern(name);
    for (CUfunction function = NULL; (function = object_next(OBJECT_FUNCTION, function));) {
        if (function->module == module && function->name == interned) {
            return PUT(out, function);
        }
    }
    return PUT(out, module_add_function(module, name));
}

CUresult module_get_kernel(CUkernel *out, CUmodule module, const char *name)
{
    CUfunction function = NULL;
    TRY(module_get_function(&function, module, name));
    return PUT(out, function->kernel);
}

CUfunction function_find(const void *handle)
{
    if (object_is(handle, OBJECT_KERNEL)) {
        return ((const struct CUkern_st *)handle)->function;
    }
    return object_is(handle, OBJECT_FUNCTION) ? (CUfunction)handle : NULL;
}

void function_load(CUfunction function)
{
    if (function->is_loaded) {
        return;
    }
    function->is_loaded = true;
    if (!function->module->is_loaded) {
        function->module->is_loaded = true;
        module_notify(function->module, CUPTI_CBID_RESOURCE_MODULE_LOADED);
    }
    module_spend_loading_time(CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING);
}

CUresult function_attribute(CUfunction function, unsigned attribute, int *out, const int *value)
{
    if (attribute >= CU_FUNC_ATTRIBUTE_MAX) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (value) {
        function->attributes[attribute] = *value;
        return CUDA_SUCCESS;
    }
    return PUT(out, function->attributes[attribute]);
}

int function_blocks_per_multiprocessor(int block_threads, size_t shared_bytes)
{
    int by_warps = 64 / MAX((block_threads + 31) / 32, 2);
    int by_shared = (int)(233472 / (shared_bytes + 1024));
    return by_warps < by_shared ? by_warps : by_shared;
}

CUmodule sim_module_register(int ptx_version)
{
    model_lock();
    CUmodule module = object_new(OBJECT_MODULE, sizeof *module);
    module->ptx_version = ptx_version;
    model_unlock();
    return module;
}

void sim_module_unregister(CUmodule module)
{
    if (!sim_is_forked()) {
        model_lock();
        module_unload(module);
        model_unlock();
    }
}

CUkernel sim_kernel_register(CUmodule module, const char *name, const void *host_function)
{
    model_lock();
    CUfunction function = module_add_function(module, name);
    function->host_function = host_function;
    tsearch(function, &by_host_function, module_compare_stubs);
    model_unlock();
    return function->kernel;
}

CUkernel sim_kernel_find(const void *host_function_or_handle)
{
    struct CUfunc_st key = {.host_function = host_function_or_handle};
    if (sim_is_forked()) {
        return NULL;
    }
    model_lock();
    CUfunction *found = tfind(&key, &by_host_function, module_compare_stubs);
    bool could_be_handle = (uintptr_t)host_function_or_handle % _Alignof(struct object) == 0;
    CUfunction function = found ? *found : NULL;
    if (!function && could_be_handle) {
        function = function_find(host_function_or_handle);
    }
    model_unlock();
    return function ? function->kernel : NULL;
}

const void *sim_kernel_host_function(const void *handle)
{
    model_lock();
    CUfunction function = function_find(handle);
    model_unlock();
    return function && function->host_function ? function->host_function : handle;
}
