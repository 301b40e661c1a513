chains:
  ship:
    name: Ship a change
    description: From the ticket to the changelog.
    steps:
      - skill: ticket-titles
        purpose: Name the work.
      - skill: changelog-lines
        purpose: Announce it.
