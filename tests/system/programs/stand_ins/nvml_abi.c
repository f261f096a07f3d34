/* Compiles only if the daemon's idea of NVML agrees with NVIDIA's header. */
#if __has_include(<nvml.h>)
#include <stddef.h>

#include <nvml.h>

#include "daemon/io/nvml_library.h"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours)
#define SAME_CONSTANT(name) SAME(ML_##name, NVML_##name)
#define SAME_FIELD(ours, field, theirs, their_field)                                                         \
    SAME(offsetof(ours, field), offsetof(theirs, their_field));                                              \
    SAME(sizeof((ours *)0)->field, sizeof((theirs *)0)->their_field)

SAME_CONSTANT(SUCCESS);
SAME_CONSTANT(ERROR_NOT_SUPPORTED);
SAME_CONSTANT(ERROR_DRIVER_NOT_LOADED);
SAME_CONSTANT(ERROR_TIMEOUT);
SAME_CONSTANT(ERROR_GPU_IS_LOST);
SAME_CONSTANT(ERROR_RESET_REQUIRED);
SAME_CONSTANT(MEMORY_ERROR_TYPE_UNCORRECTED);
SAME_CONSTANT(VOLATILE_ECC);
SAME(ML_EVENT_DOUBLE_BIT_ECC, nvmlEventTypeDoubleBitEccError);
SAME(ML_EVENT_XID, nvmlEventTypeXidCriticalError);

SAME(sizeof(ml_result), sizeof(nvmlReturn_t));
SAME(sizeof(ml_error_type), sizeof(nvmlMemoryErrorType_t));
SAME(sizeof(ml_counter_type), sizeof(nvmlEccCounterType_t));
SAME(sizeof(ml_performance_state), sizeof(nvmlPstates_t));
SAME(sizeof(ml_device), sizeof(nvmlDevice_t));
SAME(sizeof(ml_event_set), sizeof(nvmlEventSet_t));
SAME(sizeof(ml_pci), sizeof(nvmlPciInfo_t));
SAME(sizeof(ml_event), sizeof(nvmlEventData_t));
SAME(offsetof(ml_event, device), offsetof(nvmlEventData_t, device));
SAME_FIELD(ml_event, type, nvmlEventData_t, eventType);
SAME_FIELD(ml_event, xid, nvmlEventData_t, eventData);
SAME_FIELD(ml_pci, bus_id, nvmlPciInfo_t, busId);

/* With NVIDIA's types in place of ours, each call must have NVIDIA's signature. */
#define ml_error_type nvmlMemoryErrorType_t
#define ml_counter_type nvmlEccCounterType_t
#define ml_performance_state nvmlPstates_t
#define ml_device nvmlDevice_t
#define ml_event_set nvmlEventSet_t
#define ml_pci nvmlPciInfo_t
#define ml_event nvmlEventData_t
#define SAME_CALL(name, symbol, parameters)                                                                  \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), nvmlReturn_t parameters), #symbol);
NVML_CALLS(SAME_CALL)
#endif
