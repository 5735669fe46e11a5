//! `toolcell bots rooms`.

use clap::Subcommand;
use serde_json::json;
use toolcell_bots::{PostKind, PostView, RoomView, Roster, Transcript};
use toolcell_runtime::exit_codes::INTERRUPTED;
use toolcell_runtime::plain_text;

use super::quoted;
use super::working::{LEFT_WAITING, POLL_INTERVAL, Working};
use crate::cli::printing::{Printer, print, tell};
use crate::cli::signals::asked_to_stop;
use crate::source::read_text;
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// Make a room of 2 to 6 bots
    #[command(after_help = "Example:\n  toolcell bots rooms add finance ada bob")]
    Add {
        name: String,
        #[arg(value_name = "BOT", value_delimiter = ',')]
        members: Vec<String>,
    },
    /// List the rooms
    #[command(after_help = "Example:\n  toolcell bots rooms list")]
    List,
    /// Show what was posted in a room
    #[command(after_help = "Example:\n  toolcell bots rooms show finance")]
    Show {
        name: String,
        /// How many of the newest posts to show
        #[arg(long, value_name = "N", default_value_t = 200)]
        limit: u32,
    },
    /// Post in a room, and follow the discussion
    #[command(after_help = "Example:\n  toolcell bots rooms post finance '@ada what is overdue?'")]
    Post {
        name: String,
        /// The text, or - to read it from stdin
        message: String,
        /// Only store the post, for a server to have it answered
        #[arg(long)]
        no_wait: bool,
    },
    /// End a room. Its posts are kept
    #[command(after_help = "Example:\n  toolcell bots rooms remove finance")]
    Remove { name: String },
}

impl Action {
    pub fn changes(&self) -> bool {
        !matches!(self, Self::List | Self::Show { .. })
    }
}

fn room_line(RoomView { name, members, turn }: &RoomView) -> String {
    let turn = turn.as_ref().map(|member| format!(" (it is {member}'s turn)")).unwrap_or_default();
    format!("{name}: {}{turn}\n", members.join(", "))
}

fn post_text(post: &PostView) -> String {
    let author = match post.kind {
        PostKind::Owner => "you".into(),
        PostKind::Bot => format!("@{}", post.bot.as_deref().unwrap_or_default()),
        PostKind::Note => "toolcell".into(),
    };
    quoted(&author, &post.text)
}

pub async fn act(action: Action, config: &Config, printer: Printer) -> Result<u8, Error> {
    let (roster, _) = config.roster()?;
    match action {
        Action::Add { name, members } => {
            let room = roster.add_room(&name, members).await?;
            printer.print(&room, || room_line(&room))
        }
        Action::List => {
            let rooms = roster.rooms().await?;
            printer.print(&rooms, || match rooms.is_empty() {
                true => "There are no rooms. `toolcell bots rooms add` makes one.\n".into(),
                false => rooms.iter().map(room_line).collect(),
            })
        }
        Action::Show { name, limit } => {
            let shown = roster.transcript(&name, 0, limit).await?;
            printer.print(&shown, || {
                let Transcript { room, posts, left_out } = &shown;
                let earlier = (*left_out > 0).then(|| format!("[{left_out} earlier posts]\n"));
                let posts = earlier.into_iter().chain(posts.iter().map(post_text));
                room_line(room) + &String::from_iter(posts)
            })
        }
        Action::Post { name, message, no_wait } => {
            let text = if message == "-" { read_text(std::io::stdin())? } else { message };
            let post = roster.post(&name, &text, None).await?;
            let has_ended = !no_wait && follow(&roster, &name, post, config, printer).await?;
            let since = roster.transcript(&name, post - 1, u32::MAX).await?;
            if !has_ended {
                tell(LEFT_WAITING);
            } else if since.posts.iter().all(|post| post.bot.is_none()) {
                tell("every member that was asked has passed");
            }
            printer.print(&since, || {
                let notes =
                    since.posts.iter().filter(|post| no_wait && post.kind == PostKind::Note);
                notes.map(post_text).collect()
            })?;
            Ok(if has_ended || no_wait { 0 } else { INTERRUPTED })
        }
        Action::Remove { name } => {
            let name = roster.remove_room(&name).await?;
            printer.print(&json!({"name": name}), || {
                format!("Removed the room {name}. A new room of that name has its posts again.\n")
            })
        }
    }
}

/// Shows the posts after the post `last` as they come. Returns whether the room has come to rest, and
/// not that the user has interrupted.
async fn follow(
    roster: &Roster,
    room: &str,
    mut last: i64,
    config: &Config,
    printer: Printer,
) -> Result<bool, Error> {
    let interrupt = asked_to_stop()?;
    let working = Working::start(config)?;
    let show_posts = async {
        loop {
            let Transcript { room, posts, .. } = roster.transcript(room, last, u32::MAX).await?;
            last = posts.last().map_or(last, |post| post.id);
            if !printer.json {
                print(&plain_text(&String::from_iter(posts.iter().map(post_text))))?;
            }
            if room.turn.is_none() {
                return Ok(true);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let has_ended = tokio::select! {
        ended = show_posts => ended,
        () = interrupt => Ok(false),
    };
    working.stop(!matches!(has_ended, Ok(true))).await?;
    has_ended
}
