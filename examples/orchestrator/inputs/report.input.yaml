title: The checkout outage
document: |
  ## What happened
  Checkout was down for 41 minutes on Tuesday morning.

  Customers could browse and fill their carts, but every payment ended in an error page.

  ## Why
  A certificate for the payment gateway had expired.

  Its renewal job had been failing for a month, and reported to a mailbox that nobody reads.

  ## What changes
  Certificates now raise an alert 30 days before they expire.

  The renewal job reports to the on-call channel, and a weekly check makes a real payment.
