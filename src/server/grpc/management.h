// The methods of GRPCInferenceService that run no model. Each throws an Error for the client.
#pragma once

#include <memory>

#include "grpc_service.pb.h"
#include "server/grpc/methods.h"

namespace ingot::server::rpc {

inference::ServerLiveResponse server_live(Service&, const inference::ServerLiveRequest&);
inference::ServerReadyResponse server_ready(Service&, const inference::ServerReadyRequest&);
inference::ModelReadyResponse model_ready(Service&, const inference::ModelReadyRequest&);

inference::ServerMetadataResponse server_metadata(Service&,
                                                  const inference::ServerMetadataRequest&);
inference::ModelMetadataResponse model_metadata(Service&, const inference::ModelMetadataRequest&);
inference::ModelConfigResponse model_config(Service&, const inference::ModelConfigRequest&);
inference::ModelStatisticsResponse model_statistics(Service&,
                                                    const inference::ModelStatisticsRequest&);

inference::RepositoryIndexResponse repository_index(Service&,
                                                    const inference::RepositoryIndexRequest&);
/// These answer when the manager has done it.
std::unique_ptr<Handler> handle_load(const Site& site, Call& call);
std::unique_ptr<Handler> handle_unload(const Site& site, Call& call);

inference::SystemSharedMemoryStatusResponse region_status(
    Service&, const inference::SystemSharedMemoryStatusRequest&);
inference::SystemSharedMemoryRegisterResponse add_region(
    Service&, const inference::SystemSharedMemoryRegisterRequest&);
inference::SystemSharedMemoryUnregisterResponse remove_region(
    Service&, const inference::SystemSharedMemoryUnregisterRequest&);

/// There are never any, but clients list and remove them all as a matter of routine.
inference::CudaSharedMemoryStatusResponse cuda_region_status(
    Service&, const inference::CudaSharedMemoryStatusRequest&);
inference::CudaSharedMemoryRegisterResponse add_cuda_region(
    Service&, const inference::CudaSharedMemoryRegisterRequest&);
inference::CudaSharedMemoryUnregisterResponse remove_cuda_region(
    Service&, const inference::CudaSharedMemoryUnregisterRequest&);

inference::TraceSettingResponse trace_settings(Service&, const inference::TraceSettingRequest&);
inference::LogSettingsResponse log_settings(Service&, const inference::LogSettingsRequest&);

}  // namespace ingot::server::rpc
