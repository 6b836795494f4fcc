// One generator for each kind of stage. Each is written once, for any vector width.
#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const std::monostate& no_anchor);
void emit_stage(StageContext& context, const graph::ReduceAnchor& anchor);
void emit_stage(StageContext& context, const graph::RowAnchor& anchor);
void emit_stage(StageContext& context, const graph::MatMulAnchor& anchor);
void emit_stage(StageContext& context, const graph::AttentionAnchor& anchor);
void emit_stage(StageContext& context, const graph::ConvAnchor& anchor);
void emit_stage(StageContext& context, const graph::ChannelwiseAnchor& anchor);
void emit_stage(StageContext& context, const graph::ChainAnchor& anchor);
void emit_stage(StageContext& context, const graph::ScatterAnchor& anchor);
void emit_stage(StageContext& context, const graph::CompactAnchor& anchor);
void emit_stage(StageContext& context, const graph::SortAnchor& anchor);
void emit_stage(StageContext& context, const graph::RandomAnchor& anchor);
void emit_stage(StageContext& context, const graph::TreesAnchor& anchor);

}  // namespace ingot::codegen
