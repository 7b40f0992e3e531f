note_change()
assign(tiers, tier, digests)
