/* A stand-in for ONNX Runtime's header, which its Python package does not ship. The tests link the
 * real library, so each function that the driver calls is at its place in the library's table. */
#include <stddef.h>
#include <stdint.h>

#define ORT_API_VERSION 23

typedef struct OrtEnv OrtEnv;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;

enum { OrtDeviceAllocator = 0, OrtMemTypeDefault = 0, ORT_LOGGING_LEVEL_ERROR = 3 };
typedef enum {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 = 2,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16 = 4,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 = 6,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL = 9,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 = 10,
} ONNXTensorElementDataType;

typedef const char *const *Texts;
#define AT(place, result, name, ...) struct { void *before_##name[place]; result (*name)(__VA_ARGS__); };
typedef union {
    AT(2, const char *, GetErrorMessage, const OrtStatus *)
    AT(3, OrtStatus *, CreateEnv, int, const char *, OrtEnv **)
    AT(7, OrtStatus *, CreateSession, const OrtEnv *, const char *, const OrtSessionOptions *, OrtSession **)
    AT(9, OrtStatus *, Run, OrtSession *, const void *, Texts, const OrtValue *const *, size_t, Texts, size_t, OrtValue **)
    AT(10, OrtStatus *, CreateSessionOptions, OrtSessionOptions **)
    AT(49, OrtStatus *, CreateTensorWithDataAsOrtValue, const OrtMemoryInfo *, void *, size_t, const int64_t *, size_t,
       ONNXTensorElementDataType, OrtValue **)
    AT(69, OrtStatus *, CreateCpuMemoryInfo, int, int, OrtMemoryInfo **)
    AT(92, void, ReleaseEnv, OrtEnv *)
    AT(93, void, ReleaseStatus, OrtStatus *)
    AT(94, void, ReleaseMemoryInfo, OrtMemoryInfo *)
    AT(95, void, ReleaseSession, OrtSession *)
    AT(96, void, ReleaseValue, OrtValue *)
    AT(100, void, ReleaseSessionOptions, OrtSessionOptions *)
    AT(130, OrtStatus *, AddSessionConfigEntry, OrtSessionOptions *, const char *, const char *)
    AT(216, OrtStatus *, SessionOptionsAppendExecutionProvider, OrtSessionOptions *, const char *, Texts, Texts, size_t)
    AT(301, OrtStatus *, RegisterExecutionProviderLibrary, OrtEnv *, const char *, const char *)
    AT(303, OrtStatus *, GetEpDevices, const OrtEnv *, const OrtEpDevice *const **, size_t *)
    AT(304, OrtStatus *, SessionOptionsAppendExecutionProvider_V2, OrtSessionOptions *, OrtEnv *,
       const OrtEpDevice *const *, size_t, Texts, Texts, size_t)
    AT(312, const char *, EpDevice_EpName, const OrtEpDevice *)
} OrtApi;

typedef struct { const OrtApi *(*GetApi)(uint32_t); } OrtApiBase;
const OrtApiBase *OrtGetApiBase(void);
