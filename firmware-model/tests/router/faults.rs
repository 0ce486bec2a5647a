//! What `--fault` accepts, and what it then does.

use std::time::Duration;

use toroid_card::frame::FrameKind;
use toroid_card::{Node, Port};
use toroid_firmware_model::router::{Fate, FaultError, Faults};

fn plan(spec: &str) -> Result<Faults, FaultError> {
    Faults::new("4x1x3".parse().unwrap(), &[spec.parse()?], 7)
}

#[test]
fn a_link_is_down_at_both_ends_for_the_time_given() {
    let (faults, ms) = (plan(" Down = 1, 0, 2:+X @50ms..1.5s").unwrap(), Duration::from_millis);
    let down = |at| faults.down_at(ms(at)).collect::<Vec<_>>();
    assert_eq!(down(50), [(Node(9), Port::XPlus), (Node(10), Port::XMinus)]);
    assert!(down(49).is_empty() && down(1500).is_empty());
    let changes = [0, 50, 1500].map(|at| faults.next_change(ms(at)));
    assert_eq!(changes, [Some(ms(50)), Some(ms(1500)), None]);
    assert_eq!(plan("down=0,0,0").unwrap().down_at(ms(1 << 40)).count(), 8);
}

#[test]
fn frames_are_damaged_at_the_rate_given_from_the_time_given() {
    let faults = plan("drop=5%@1s").unwrap();
    let dropped = |seconds| {
        let (mut dice, now) = (faults.injector(Node(1), Port::XPlus), Duration::from_secs(seconds));
        (0..100_000)
            .filter(|_| faults.fate(&mut dice, FrameKind::Data, now) == Fate::Dropped)
            .count()
    };
    assert_eq!(dropped(0), 0);
    assert!((4700..5300).contains(&dropped(1)));
}

#[test]
fn a_bad_fault_is_refused_with_its_cause() {
    for (spec, cause) in [
        ("", "write corrupt=RATE"),
        ("delay=1", "write corrupt=RATE"),
        ("drop=1", "not a rate from 0 to 0.5"),
        ("corrupt=nan", "not a rate"),
        ("corrupt=-0.1", "not a rate"),
        ("drop=0.1@50", "not a time with a unit"),
        ("drop=0.1@2s..1s", "end after it starts"),
        ("down=1,0:+x", "three coordinates"),
        ("down=1,0,0:x", "not a port"),
        ("down=4,0,0:+x", "4x1x3 torus has no such node"),
        ("down=1,0,0:-y", "no such link"),
    ] {
        let message = plan(spec).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(spec), "{message}");
    }
}
