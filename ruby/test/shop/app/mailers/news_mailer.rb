# frozen_string_literal: true

class NewsMailer < ActionMailer::Base
  def digest(account) = mail(from: 'shop@example.com', to: "#{account.name}@example.com", body: 'News')
end
