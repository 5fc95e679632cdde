shardplan_layer(redistribute CORE
  SOURCES axes.cc cost.cc grid.cc grid_measure.cc overlap.cc rank_step.cc redistribute.cc route.cc router.cc senders.cc step.cc
  USES layout cluster)
