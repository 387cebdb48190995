package slack

import (
	"github.com/roomgate/roomgate/conversation/chat"
)

// errorCodes classifies the errors that Slack's method reference lists for the methods that the app
// calls. classifySlackCode also matches the "slack_connect_" prefix.
var errorCodes = map[chat.ErrorCode][]string{
	chat.Throttled: {
		"ratelimited", "rate_limited",
	},
	chat.OutcomeUnknown: {
		"fatal_error", "internal_error",
	},
	chat.Unavailable: {
		// Temporary failures.
		"service_unavailable", "request_timeout", "org_login_required", "team_added_to_org", "external_channel_migrating",
		"update_failed", "fetch_members_failed", "list_record_comment_fetch_failed", "invalid_cursor",
		"message_limit_exceeded",
		// The credentials need an admin. No fallback would work with the same token.
		"invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired", "not_allowed_token_type",
		"missing_scope", "accesslimited", "two_factor_setup_required",
	},
	chat.ContentRejected: {
		// Message content.
		"invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long", "no_text",
		"markdown_text_conflict", "invalid_metadata_format", "invalid_metadata_schema", "metadata_too_large",
		"metadata_must_be_sent_from_app", "block_mismatch", "invalid_attachments", "too_many_attachments",
		"attachment_payload_limit_exceeded", "too_many_contact_cards",
		// Files.
		"posting_to_channel_denied", "file_uploads_disabled", "file_uploads_except_images_disabled",
		"file_upload_size_restricted", "file_upload_quota_exceeded", "file_type_not_allowed", "blocked_file_type",
		"storage_limit_reached", "snippet_too_large", "unknown_snippet_type", "unknown_subtype", "alt_txt_too_large",
		"user_is_external_guest", "file_not_found", "file_deleted", "file_is_deleted", "file_update_failed",
		"file_share_limit_reached", "max_file_sharing_exceeded", "unable_to_share_files", "missing_file_data",
		"channels_limit_exceeded", "not_visible", "template_not_visible", "canvas_globally_disabled",
		"canvas_disabled_user_team", "canvas_disabled_file_team",
		// Invalid arguments.
		"invalid_arguments", "invalid_arg_name", "invalid_array_arg", "invalid_charset", "invalid_form_data",
		"invalid_post_type", "missing_post_type", "insecure_request", "missing_args", "missing_argument", "invalid_limit",
		"limit_required", "invalid_ts_latest", "invalid_ts_oldest", "invalid_metadata_filter_keys", "invalid_name",
		"bad_timestamp", "no_item_specified", "users_list_not_supplied", "not_enough_users", "too_many_users",
		"as_user_not_supported", "send_on_behalf_not_allowed", "agent_prompt_display_not_allowed",
		"cant_broadcast_message", "no_dual_broadcast_content_update", "draft_already_deleted", "draft_already_sent",
		"draft_has_conflict", "draft_not_found", "duplicate_channel_not_found", "duplicate_message_not_found",
		// The method is not available to this app.
		"unknown_method", "method_deprecated", "deprecated_endpoint", "enterprise_is_restricted", "forbidden_team",
		"is_bot",
	},
	chat.DestinationNotFound: {
		// The thread, or the top level of a channel that takes only one of the two.
		"cannot_reply_to_message", "thread_not_found", "invalid_thread_ts", "thread_locked",
		"restricted_action_thread_locked", "restricted_action_non_threadable_channel",
		"restricted_action_thread_only_channel",
		// The user.
		"user_not_in_channel", "messages_tab_disabled", "user_disabled", "user_not_found", "user_not_visible",
		"cannot_dm_bot", "app_access_restricted", "app_cannot_join_channel", "invalid_user_combination",
		// The message.
		"message_not_found", "cant_update_message", "edit_window_closed", "streaming_state_conflict", "already_reacted",
		"not_reactable", "no_access", "too_many_emoji", "too_many_reactions",
	},
	chat.ChannelUnavailable: {
		"channel_not_found", "not_in_channel", "is_archived", "is_inactive", "invalid_channel", "invalid_channel_id",
		"team_not_found", "ekm_access_denied", "restricted_action", "restricted_action_read_only_channel", "no_permission",
		"access_denied", "channel_is_limited_access", "method_not_supported_for_channel_type",
	},
}
