//! Rules and approvals judge the call that is really made.
