# Finds what the build needs. scripts/setup installs all of it but the CUDA Toolkit.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(SQLite3 REQUIRED)
find_library(YAJL_LIBRARY yajl REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)

# Static, so that the injected library brings no shared library into the program.
find_library(PROTOBUF_C_ARCHIVE libprotobuf-c.a REQUIRED)
find_library(DEFLATE_ARCHIVE libdeflate.a REQUIRED)
find_library(IBERTY_ARCHIVE libiberty.a REQUIRED)

# Only the toolkit's headers are needed: CUPTI and the driver are found at run time.
if(GPUPROF_CUDA)
  set(cuda_roots ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda)
  find_program(CUDA_NVCC nvcc HINTS ${cuda_roots} PATH_SUFFIXES bin)
  if(CUDA_NVCC)
    get_filename_component(nvcc_path ${CUDA_NVCC} REALPATH)
    get_filename_component(nvcc_root ${nvcc_path}/../.. ABSOLUTE)
    list(PREPEND cuda_roots ${nvcc_root} ${nvcc_root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  endif()
  find_path(CUDA_HEADERS cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
  find_path(CUPTI_HEADERS cupti.h HINTS ${cuda_roots} PATH_SUFFIXES include extras/CUPTI/include)
  find_path(CUDA_LIBRARY_DIR libcudart.so HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
endif()
if(GPUPROF_CUDA AND CUDA_HEADERS AND CUPTI_HEADERS AND NOT EXISTS ${CUPTI_HEADERS}/cupti_range_profiler.h)
  message(WARNING "The CUDA Toolkit in ${CUDA_HEADERS} is older than 12.6 Update 2 (set CUDA_HOME to a "
                  "newer one, in a fresh build folder): building only what reads traces")
elseif(GPUPROF_CUDA AND CUDA_HEADERS AND CUPTI_HEADERS)
  set(CUDA_INCLUDE_DIR ${CUDA_HEADERS})
  # cupti_profiler_host.h includes C++'s <string> before CUDA 13.1, and uses nothing of it.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cupti-shim/string CONTENT "")
  set(CUDA_INCLUDE_DIRS ${CUDA_HEADERS} ${CUPTI_HEADERS} ${PROJECT_BINARY_DIR}/cupti-shim)
else()
  message(STATUS "No CUDA Toolkit with CUPTI (set CUDA_HOME): building only what reads traces")
endif()
