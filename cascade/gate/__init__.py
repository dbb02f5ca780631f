"""Decide, for each request, whether to serve a tier's answer or escalate to the next tier.

`Gate` passes a request to the `ApplicationRuntime` that `ApplicationSelector` chooses. That gets a
`RoutingPlan` from its `RequestPlanner` and creates a `RequestHandler`. The handler calls the
planned tiers through a `TierCaller` until a tier's `EscalationPolicy` serves the answer, or the top
tier answers.
"""
